package integration

import (
	"fmt"
	"strings"
	"testing"
)

// A form is a pair of expressions over v, for PostgreSQL and for ClickHouse, that print a value alike.
type form struct{ source, sink string }

var (
	asPrinted = form{"v", "v"}
	asNumber  = form{"trim_scale(v)", "toString(v)"}
	asMicros  = form{"(extract(epoch FROM v) * 1000000)::int8", "toUnixTimestamp64Micro(v)"}
	asJSON    = form{"coalesce(to_json(v), '[]')", "toJSONString(v)"}
)

// The source's own tests cover every built-in type. These cover every way in which one reaches ClickHouse.
func TestPostgresTypesByLoadAndByLog(t *testing.T) {
	samples := []struct {
		kind, stored string
		form
		values string
	}{
		{"bool", "Bool", form{"v::int", "toUInt8(v)"}, "t|f"},
		{"int2", "Int16", asPrinted, "-32768|32767"},
		{"int4", "Int32", asPrinted, "-2147483648|2147483647"},
		{"int8", "Int64", asPrinted, "-9223372036854775808|9223372036854775807"},
		{"oid", "UInt32", asPrinted, "4294967295"},
		{"float4", "Float32", form{"upper(encode(float4send(v), 'hex'))", "hex(reverse(reinterpretAsFixedString(v)))"}, "-0|0.1|1e-45|3.4028235e38|-Infinity"},
		{"float8", "Float64", form{"upper(encode(float8send(v), 'hex'))", "hex(reverse(reinterpretAsFixedString(v)))"}, "-0|0.30000000000000004|5e-324|Infinity"},
		{"numeric(9,0)", "Decimal(9, 0)", asNumber, "-999999999|0"},
		{"numeric(12,2)", "Decimal(12, 2)", asNumber, "-0.5|9999999999.99"},
		{"numeric(38,37)", "Decimal(38, 37)", asNumber, "1e-37|-9.5"},
		{"numeric(76,10)", "Decimal(76, 10)", asNumber, "-1|" + strings.Repeat("9", 66) + ".9999999999"},
		{"numeric", "String", asPrinted, "1.10|1e200|NaN|Infinity"},
		{"price", "Decimal(10, 2)", asNumber, "0.07"},
		{"money", "String", asPrinted, "-92233720368547758.08"},
		{"date", "Date32", asPrinted, "1900-01-01|1969-12-31|2024-02-29|2299-12-31"},
		{"timestamp", "DateTime64(6, 'UTC')", asMicros, "1969-12-31 23:59:59.999999|2024-02-03 04:05:06.7"},
		{"timestamptz", "DateTime64(6, 'UTC')", asMicros, "1900-01-01 00:00+00|2024-02-03 04:05:06.000001+05:30"},
		{"time", "String", asPrinted, "24:00|01:02:03.456789"},
		{"timetz", "String", asPrinted, "12:00+05:30:15"},
		{"interval", "String", asPrinted, "1 year -2 months 3 days 04:05:06.7"},
		{"uuid", "UUID", asPrinted, "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"},
		{"bytea", "String", form{"upper(encode(v, 'hex'))", "hex(v)"}, `|\x00ff5c0a`},
		{"text", "String", asPrinted, "|NULL|\\N|a\tb\nc\rd\\|é🌊 "},
		{"char(5)", "String", asPrinted, "ab"},
		{"json", "String", asPrinted, `{"a":1, "a":"\ud800"}|null`},
		{"jsonb", "String", asPrinted, `{"b": [1.10, "\n"], "a": null}`},
		{"mood", "String", asPrinted, "sad|NULL"},
		{"inet", "String", asPrinted, "10.0.0.1|::1/64"},
		{"varbit", "String", asPrinted, "|10"},
		{"tstzrange", "String", asPrinted, "[2024-02-03 04:05+01,)|empty"},
		{"point", "String", asPrinted, "(0.30000000000000004,2)"},
		{"int4[]", "Array(Nullable(Int32))", asJSON, "{}|{1,NULL,-3}"},
		{"text[]", "Array(Nullable(String))", asJSON, `{"NULL",NULL,"","a,\"b\""}`},
		{"mood[]", "Array(Nullable(String))", asJSON, `{sad,"NULL"}`},
		{"price[]", "Array(Nullable(Decimal(10, 2)))", asJSON, "{0.07,NULL}"},
		{"uuid[]", "Array(Nullable(UUID))", asJSON, "{a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11}"},
		{"date[]", "Array(Nullable(Date32))", asJSON, "{2024-02-29}"},
		{"box[]", "Array(Nullable(String))", asJSON, "{(1,1),(0,0);(2,2),(0,0)}"},
	}
	r := fromPostgres(t, `CREATE TYPE mood AS ENUM ('sad', 'NULL'); CREATE DOMAIN price AS numeric(10,2)`)
	var columns, fill []string
	for i, s := range samples {
		columns = append(columns, fmt.Sprintf("v%d %s", i, s.kind))
		for id, value := range strings.Split(s.values, "|") {
			fill = append(fill, fmt.Sprintf("UPDATE t SET v%d = $v$%s$v$ WHERE id = %d", i, value, id))
		}
	}
	r.pg.Exec(t, fmt.Sprintf("CREATE TABLE t (id int, %s, by text DEFAULT 'load', PRIMARY KEY (id, by)); INSERT INTO t SELECT generate_series(0, 5); %s",
		strings.Join(columns, ", "), strings.Join(fill, "; ")))
	// These would change how values are printed to rowtide, and not to the test.
	role := r.asRole("SUPERUSER")
	for _, setting := range []string{"DateStyle = 'SQL,DMY'", "TimeZone = 'Europe/Amsterdam'", "extra_float_digits = 0", "bytea_output = escape", "IntervalStyle = sql_standard"} {
		r.exec("ALTER ROLE " + role + " SET " + setting)
	}
	r.do("sync")
	r.exec("CREATE TEMP TABLE again AS TABLE t; UPDATE again SET by = 'log'; INSERT INTO t TABLE again")
	r.do("sync")

	holds(t, r.ch, "SELECT DISTINCT by, _cdc_op FROM t", "load|r", "log|c")
	for i, s := range samples {
		t.Run(s.kind, func(t *testing.T) {
			const query = "SELECT id, by, %s FROM (SELECT id, by, v%d AS v FROM %s) x"
			equal(t, lines(r.ch.Query(t, fmt.Sprintf(query, s.sink, i, "t FINAL"))), lines(r.pg.Query(t, fmt.Sprintf(query, s.source, i, "t"))))
			if !strings.HasPrefix(s.stored, "Array") {
				s.stored = "Nullable(" + s.stored + ")"
			}
			holds(t, r.ch, fmt.Sprintf("SELECT DISTINCT toTypeName(v%d) FROM t", i), s.stored)
		})
	}
}
