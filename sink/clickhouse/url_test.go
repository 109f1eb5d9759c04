package clickhouse

import (
	"testing"

	ch "github.com/ClickHouse/clickhouse-go/v2"
)

func TestParseURL(t *testing.T) {
	const none = ch.CompressionNone
	for raw, want := range map[string]endpoint{
		"clickhouse://h/db":                      {addr: "h:9000", user: "default", compression: none},
		"clickhouse://u:p%40%2F@[::1]:1/db/":     {addr: "[::1]:1", user: "u", password: "p@/", compression: none},
		"clickhouse://h/db?secure=true":          {addr: "h:9440", user: "default", secure: true, compression: none},
		"clickhouse://h/db?secure":               {addr: "h:9440", user: "default", secure: true, compression: none},
		"clickhouse://h/db?secure=0&compress":    {addr: "h:9000", user: "default", compression: ch.CompressionLZ4},
		"clickhouse://h/db?cluster=c&quorum=2":   {addr: "h:9000", user: "default", compression: none, cluster: "c", quorum: "2"},
		"http://:p@h/db?compress=zstd":           {addr: "h:8123", user: "default", password: "p", http: true, compression: ch.CompressionZSTD},
		"https://u@h/db?ca_file=/etc/ssl/ca.pem": {addr: "h:8443", user: "u", http: true, secure: true, caFile: "/etc/ssl/ca.pem", compression: none},
	} {
		want.database = "db"
		if got, err := parseURL(raw); got != want || err != nil {
			t.Errorf("%s = %+v, %v, want %+v", raw, got, err, want)
		}
	}
}

func TestBadURLsAreExplainedWithoutThePassword(t *testing.T) {
	const base = "://u:" + secret + "@h"
	for raw, words := range map[string]string{
		"tcp" + base + "/db":                             "must start with",
		"clickhouse" + base:                              "one database",
		"clickhouse" + base + "/a/b":                     "one database",
		"clickhouse" + base + ",h2/db":                   "one host",
		"clickhouse:///db":                               "one host",
		"clickhouse" + base + ":65536/db":                "port",
		"clickhouse://u:" + secret + "%@h/db":            "percent-encode",
		"clickhouse://u:1/" + secret + "@h/db":           "percent-encode",
		"clickhouse://u:1?" + secret + "@h/db":           "percent-encode",
		"clickhouse://u:1#" + secret + "@h/db":           "percent-encode",
		"clickhouse://h/db?password=" + secret:           `unknown parameter "password"`,
		"clickhouse" + base + "/db?secure=maybe":         "true or false",
		"clickhouse" + base + "/db?secure=1&secure=0":    "more than once",
		"clickhouse" + base + "/db?secure=1;compress":    "malformed parameters",
		"clickhouse" + base + "/db?compress=gzip":        "none, lz4 or zstd",
		"clickhouse" + base + "/db?ca_file=ca.pem":       "secure=true",
		"clickhouse" + base + "/db?secure=true&ca_file=": "needs a path",
		"clickhouse" + base + "/db?cluster=":             "empty cluster",
		"clickhouse" + base + "/db?quorum=0":             "bad quorum",
		"clickhouse" + base + "/db?quorum=all":           "bad quorum",
		"http" + base + "/db?secure=true":                "contradicts",
	} {
		_, err := New(raw)
		expectError(t, err, stop, words)
	}
}
