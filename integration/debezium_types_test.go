//go:build debezium

package integration

import (
	"fmt"
	"slices"
	"strings"
)

// A sample is a type and some values of it, in SQL.
type sample struct {
	declared string
	values   []string
}

func samples(lines string) (list []sample) {
	for line := range strings.Lines(strings.TrimSpace(lines)) {
		parts := strings.Split(strings.TrimSpace(line), " | ")
		list = append(list, sample{parts[0], parts[1:]})
	}
	return list
}

var postgresSamples = samples(`
	boolean | true | false
	smallint | -32768 | 7
	integer | -2147483648 | 7
	bigint | 9223372036854775807 | -7
	oid | 4294967295
	real | 1.5 | -3.4e38 | 0.001 | 'NaN'
	double precision | 100 | 1e7 | -1.25e-7 | 'Infinity'
	numeric(12,2) | 1234.5 | -0.05 | 0 | 1.28
	numeric(50,10) | -1234567890123456789012345678901234567890.0123456789 | 1
	numeric(9,0) | 100
	numeric | 1.50 | -12345678901234567890123.456 | 0 | 1000
	money | 1234.5 | -0.07
	text | E'é😀\u2028"\\/\n\t\x01\x7f' | ''
	varchar(10) | 'abc'
	char(5) | 'ab'
	bytea | '\x00ff10' | ''
	uuid | 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'
	json | '{"a":  [1, "é"]}'
	jsonb | '{"b": 1, "a": null}'
	xml | '<a>b</a>'
	date | '2024-02-29' | '0001-01-01' | 'infinity' | '-infinity'
	timestamp | '2024-02-29 01:02:03.456789' | '1969-12-31 23:59:59.999999' | 'infinity' | '-infinity'
	timestamp(3) | '2024-02-29 01:02:03.456' | '1900-01-01 00:00:00.001' | 'infinity' | '-infinity'
	timestamp(0) | '2024-02-29 01:02:03'
	timestamptz | '2024-02-29 01:02:03.45+02' | '2000-01-01 00:00:00+00' | 'infinity' | '-infinity'
	timestamptz(3) | '2024-02-29 01:02:03.45+02' | '2000-01-01 00:00:00+00'
	timestamptz(0) | '2024-02-29 01:02:03+02'
	time | '01:02:03.456789' | '24:00:00'
	time(3) | '01:02:03.456'
	timetz | '01:02:03.45+05:30' | '12:00:00+00'
	interval | '1 year 2 months 3 days 04:05:06.5' | '-1 days +00:00:01' | '0'
	bit(1) | '1' | '0'
	bit(10) | '1000000001' | '0000000001' | '0000000000'
	varbit(20) | '101' | '100000000'
	inet | '192.168.0.1' | '::1/64'
	cidr | '10.0.0.0/8'
	macaddr | '08:00:2b:01:02:03'
	int4range | '[1,5)'
	daterange | '[2024-01-01,2024-02-01)'
	point | '(1.5,-2)'
	mood | 'sad'
	hstore | 'a=>1, b=>NULL' | ''
	ltree | 'a.b'
	citext | 'Abc'
	integer[] | '{1,NULL,3}' | '{}'
	text[] | '{"a,b",NULL,""}'
	boolean[] | '{t,f}'
	double precision[] | '{1,2.5}'
	numeric(5,2)[] | '{1.5,-2}'
	uuid[] | '{a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11}'
	jsonb[] | '{"{}","1"}'
	date[] | '{2024-02-29}'
	timestamp[] | '{"2024-02-29 01:02:03.5"}'
	timestamptz[] | '{"2024-02-29 01:02:03.5+00"}'`)

var mysqlSamples = samples(`
	boolean | true | false
	tinyint | -128
	tinyint unsigned | 255
	smallint | -32768
	smallint unsigned | 65535
	mediumint | -8388608
	mediumint unsigned | 16777215
	int | -2147483648
	int unsigned | 4294967295
	bigint | -9223372036854775808
	bigint unsigned | 9223372036854775807
	float | 1.5 | 0.1
	double | 100 | 1e7 | -1.25e-7
	decimal(12,2) | 1234.5 | -0.05 | 0 | 1.28
	decimal(50,10) | -1234567890123456789012345678901234567890.0123456789
	char(5) | 'ab'
	varchar(20) | 'é😀"\\/\n\t\0' | ''
	text | 'abc'
	binary(4) | x'01020304' | x'01'
	varbinary(4) | x'00ff' | ''
	blob | x'00ff10'
	json | '[]' | '"é"' | '{"a": [1, 2]}'
	enum('a','b c') | 'b c'
	set('a','b','c') | 'a,c' | ''
	bit(1) | 1 | 0
	bit(10) | 513 | 1 | 0
	bit(64) | 18446744073709551615
	year | 2024
	date | '2024-02-29' | '1900-01-01' | '0000-00-00'
	datetime | '2024-02-29 01:02:03' | '0000-00-00 00:00:00'
	datetime(3) | '1969-12-31 23:59:59.999'
	datetime(6) | '2024-02-29 01:02:03.456789'
	timestamp NULL | '2024-02-29 01:02:03'
	timestamp(3) NULL | '2024-02-29 01:02:03.456'
	timestamp(6) NULL | '2024-02-29 01:02:03.456789'
	time | '01:02:03' | '-838:59:59'
	time(6) | '01:02:03.456789'
	point | ST_GeomFromText('POINT(1.5 -2)')
	geometry | ST_GeomFromText('LINESTRING(0 0,1 1)', 3857)`)

// sampleTable has a column for each sample, and each of the rows of sampleRows holds one of its values or NULL.
func sampleTable(name, key, constraint string, list []sample) string {
	var columns string
	for i, s := range list {
		columns += fmt.Sprintf(", %s %s%s", sampleName(i, s), s.declared, constraint)
	}
	return fmt.Sprintf("CREATE TABLE %s (id int NOT NULL%s, PRIMARY KEY (%s));", name, columns, key)
}

func sampleName(i int, s sample) string {
	letters := strings.FieldsFunc(strings.ToLower(s.declared), func(r rune) bool { return r < 'a' || r > 'z' })
	return fmt.Sprint(letters[0], "_", i)
}

func sampleRows(name string, from, n int, list []sample) string {
	var rows []string
	for row := range n {
		values := []string{fmt.Sprint(from + row)}
		for _, s := range list {
			values = append(values, append(slices.Clip(s.values), "NULL")[min(row, len(s.values))])
		}
		rows = append(rows, "("+strings.Join(values, ", ")+")")
	}
	return fmt.Sprintf("INSERT INTO %s VALUES %s;", name, strings.Join(rows, ", "))
}

// keyed returns the samples of the given types, and a key of them all that is not in the columns' order.
func keyed(list []sample, types ...string) (chosen []sample, key string) {
	key = "id"
	for _, s := range list {
		if slices.Contains(types, s.declared) {
			key, chosen = sampleName(len(chosen), s)+", "+key, append(chosen, s)
		}
	}
	return chosen, key
}
