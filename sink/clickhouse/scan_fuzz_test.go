package clickhouse

import (
	"net"
	"net/url"
	"strings"
	"testing"

	"github.com/rowtide/rowtide/change"
	"github.com/rowtide/rowtide/sink"
)

func FuzzURL(f *testing.F) {
	f.Add("p@ss/word", "[::1]:9440/db?secure&ca_file=x&compress=zstd")
	f.Add("", "]/db")
	f.Fuzz(func(t *testing.T, password, rest string) {
		const secret = "Zq7secret"
		if _, err := parseURL("https://u:" + password + secret + "@" + rest); err != nil && !strings.Contains(rest, secret) && strings.Contains(err.Error(), secret) {
			t.Fatalf("%v holds the password", err)
		}
		e, err := parseURL("clickhouse://" + url.UserPassword("u", password).String() + "@" + rest)
		if err != nil {
			return
		}
		if _, _, err := net.SplitHostPort(e.addr); err != nil || e.database == "" || e.password != password && !strings.Contains(rest, "@") {
			t.Fatalf("got %+v, %v", e, err)
		}
	})
}

// FuzzTypesAndKeys reads any bytes as a key of any type.
func FuzzTypesAndKeys(f *testing.F) {
	for _, typ := range []string{"Array(UUID)", "LowCardinality(String)", "Decimal(9, 2)", "DateTime64(6, 'UTC')", "Nullable(Float32)"} {
		f.Add(typ, true, []byte("\x01abcd"))
		f.Add(typ, false, []byte("\x01\x00\x00\x00\x00\x00\x00\x00\x00"))
	}
	f.Fuzz(func(t *testing.T, typ string, nullable bool, key []byte) {
		c := change.Column{Name: "id", Type: change.Type{Kind: change.Text}, Nullable: nullable}
		format, err := parseOverride(typ, c)
		if err != nil {
			return
		}
		if again, err := parseOverride(typeName(format), c); err != nil || typeName(again) != typeName(format) {
			t.Fatalf("%s is read as %+v, %v", typeName(format), again, err)
		}
		c.Type = format.Type
		keyed := sink.Table{Table: &change.Table{Columns: []change.Column{c}, Key: []string{"id"}}, Options: sink.Options{Types: map[string]string{"id": typ}}}
		if new(Sink).KeyText(keyed, key) == "" && len(key) > 0 {
			t.Fatal("the key has no text")
		}
	})
}
