package testbed

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
)

// A CHDatabase names a database made for one test or one run. It need not exist yet.
type CHDatabase struct {
	Name    string
	URL     string // by the native protocol
	HTTPURL string
	Server  *CHServer
}

// Database describes a database whose name needs no quoting, without creating it.
func (s *CHServer) Database(name string) *CHDatabase {
	return &CHDatabase{Name: name, URL: s.native.String() + "/" + name, HTTPURL: s.http.String() + "/" + name, Server: s}
}

// Drop removes the database, if it exists.
func (db *CHDatabase) Drop(ctx context.Context) error {
	_, err := db.Server.query(ctx, "", "DROP DATABASE IF EXISTS "+db.Name+" SYNC")
	return err
}

// QueryContext runs one statement over plain HTTP, so that no test depends on
// the driver under test. Unqualified names resolve in the database once it
// exists. Values are byte for byte what toString gives, with Null for NULL.
func (db *CHDatabase) QueryContext(ctx context.Context, sql string) ([][]string, error) {
	exists, err := db.Server.query(ctx, "", "EXISTS DATABASE "+db.Name)
	if err != nil {
		return nil, err
	}
	if exists[0][0] == "0" {
		return db.Server.query(ctx, "", sql)
	}
	return db.Server.query(ctx, db.Name, sql)
}

// QueryContext is a database's QueryContext in one request, for a statement that qualifies its names. Each setting is
// "name=value".
func (s *CHServer) QueryContext(ctx context.Context, sql string, settings ...string) ([][]string, error) {
	return s.query(ctx, "", sql, settings...)
}

// httpClient keeps no connection, which a restart would break and a leak check would find.
var httpClient = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}

func (s *CHServer) query(ctx context.Context, database, sql string, settings ...string) ([][]string, error) {
	// CSV is the one text format that escapes strings and arrays alike, and passes any byte.
	params := url.Values{
		"default_format": {"CSV"},
		"output_format_csv_serialize_tuple_into_separate_columns": {"0"},
		"wait_end_of_query": {"1"},
	}
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		params.Set(name, value)
	}
	if database != "" {
		params.Set("database", database)
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, s.http.String()+"/?"+params.Encode(), strings.NewReader(sql))
	if err != nil {
		return nil, err
	}
	resp, err := httpClient.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s\nin: %.1000s", strings.TrimSpace(string(body)), sql)
	}
	return parseCSV(string(body)), nil
}

// parseCSV differs from encoding/csv in keeping carriage returns, and in
// telling NULL from the quoted string \N.
func parseCSV(text string) (rows [][]string) {
	var row []string
	start, quoted := 0, false
	for i := range len(text) {
		c := text[i]
		if c == '"' {
			quoted = !quoted
		}
		if quoted || (c != ',' && c != '\n') {
			continue
		}
		field := text[start:i]
		if field == `\N` {
			field = Null
		} else if strings.HasPrefix(field, `"`) {
			field = strings.ReplaceAll(field[1:len(field)-1], `""`, `"`)
		}
		row, start = append(row, field), i+1
		if c == '\n' {
			rows, row = append(rows, row), nil
		}
	}
	return rows
}
