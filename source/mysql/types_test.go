package mysql_test

import (
	"bytes"
	"cmp"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/rowtide/rowtide/change"
	"github.com/rowtide/rowtide/internal/testbed"
	st "github.com/rowtide/rowtide/source/internal/sourcetest"
	"github.com/rowtide/rowtide/source/internal/text"
)

type sample struct {
	declared string
	value    func() string
	// oracle is how to have the server print column c, if not by its name.
	oracle string
}

func samples(d dice, mariaDB, vectors bool) (all []sample) {
	add := func(declared, oracle string, value func() string) { all = append(all, sample{declared, value, oracle}) }
	add("year", "c + 0", func() string { return fmt.Sprint(pick(d, 0, 1901, 2155, 1901+d.IntN(255))) })
	for i, name := range []string{"tinyint(1)", "smallint", "mediumint", "int", "bigint"} {
		bits := []int{8, 16, 24, 32, 64}[i]
		add(name, "", func() string { return d.integer(bits, false) })
		add(name+" unsigned", "", func() string { return d.integer(bits, true) })
	}
	add("bigint zerofill", "c + 0", func() string { return d.integer(64, true) })
	add("decimal(8, 2) zerofill", "c + 0", func() string { return strings.TrimPrefix(d.decimal(8, 2), "-") })
	for _, bits := range []int{1, 9, 64} {
		add(fmt.Sprintf("bit(%d)", bits), "CAST(c AS UNSIGNED)", func() string { return d.integer(bits, true) })
	}
	for _, p := range [][2]int{{1, 0}, {4, 4}, {9, 0}, {12, 2}, {18, 9}, {18, 18}, {19, 1}, {38, 10}, {65, 30}, {65, 0}} {
		add(fmt.Sprintf("decimal(%d, %d)", p[0], p[1]), "", func() string { return d.decimal(p[0], p[1]) })
	}
	add("float", "CAST(c AS DOUBLE)", d.float)
	add("float(7, 2)", "CAST(c AS DOUBLE)", func() string { return d.decimal(7, 2) })
	add("double", "", d.double)
	add("double(20, 3)", "CAST(c AS DOUBLE)", func() string { return d.decimal(20, 3) })
	add("date", "", func() string { return pick(d, "0", d.moment(1, 9999), d.moment(1, 9999)) })
	for scale := range 7 {
		add(fmt.Sprintf("datetime(%d)", scale), "", func() string { return pick(d, "0", d.moment(1, 9999), d.moment(1900, 2100)) })
		add(fmt.Sprintf("timestamp(%d) NULL", scale), "", func() string { return pick(d, "0", d.moment(1971, 2037), d.moment(1971, 2037)) })
		add(fmt.Sprintf("time(%d)", scale), "", d.duration)
	}
	for _, name := range []string{"char(5)", "char(100)", "varchar(5)", "varchar(100)", "tinytext", "text", "mediumtext", "longtext"} {
		add(name, "", func() string { return d.text(pick(d, 5, 60)) })
	}
	for _, charset := range []string{"utf8mb3", "ascii", "latin1", "cp1251", "ucs2", "utf16", "utf16le", "utf32", "sjis", "ujis", "gbk"} {
		add("char(9) CHARACTER SET "+charset, "", func() string { return d.text(9) })
	}
	add("text CHARACTER SET latin1", "", func() string { return "_latin1 " + d.binary(99) })
	for _, name := range []string{"binary(4)", "binary(255)", "varbinary(4)", "varbinary(300)", "tinyblob", "blob", "mediumblob", "longblob"} {
		add(name, "", func() string { return d.binary(pick(d, 4, 255)) })
	}
	add("enum('a,b', '''', '', '7', '😀')", "", func() string { return fmt.Sprint(d.IntN(6)) })
	add("enum("+members(300)+") CHARACTER SET latin1", "", func() string { return fmt.Sprint(d.IntN(301)) })
	add("set("+members(3)+") CHARACTER SET utf16", "", func() string { return d.integer(3, true) })
	add("set("+members(64)+")", "", func() string { return d.integer(64, true) })
	add("geometry", "", func() string {
		return pick(d, fmt.Sprintf("ST_GeomFromText('POINT(%d %d)', 4326)", d.IntN(90), d.IntN(90)), "ST_GeomFromText('LINESTRING(0 0, 1.5 2)')")
	})
	add("int INVISIBLE", "", func() string { return d.integer(32, false) })
	add("bigint AS (id * 3) VIRTUAL", "", nil)
	add("varchar(20) AS (CONCAT(id, 'é')) STORED", "", nil)
	if vectors {
		add("vector(2)", "", func() string { return fmt.Sprintf("STRING_TO_VECTOR('[%d, 0.5]')", d.IntN(9)) })
	}
	if mariaDB {
		add("json", "", func() string { return "JSON_ARRAY(" + d.text(9) + ", 1.0)" })
		add("uuid", "", func() string {
			return fmt.Sprintf("'%08x-0000-%d000-8000-%012x'", d.Uint32(), pick(d, 1, 4, 7), d.Uint32()<<d.IntN(33))
		})
		add("inet4", "", func() string { return fmt.Sprintf("'%d.0.%d.0'", d.IntN(256), d.IntN(2)) })
		add("inet6", "", d.address)
	} else {
		add("json", "", func() string { return "JSON_EXTRACT(JSON_ARRAY(" + d.json(3) + "), '$[0]')" })
	}
	add("smallint unsigned", "", func() string { return d.integer(16, true) }) // after all that could shift its sign
	return all
}

// Each value must be the same by load and by log, and be what the server prints: in its own type, and as text.
func TestEveryTypeAgreesWithTheServer(t *testing.T) {
	onBoth(t, func(t *testing.T, s server, mariaDB bool) {
		d, db := dice{rand.New(rand.NewPCG(1, 0))}, s(t)
		all := samples(d, mariaDB, !mariaDB && db.Query(t, "SELECT @@version")[0][0] > "9")
		var columns, names, oracles, rows []string
		for i, c := range all {
			name := fmt.Sprint("c", i)
			columns, names = append(columns, name+" "+c.declared), append(names, name)
			oracles = append(oracles, strings.Replace(cmp.Or(c.oracle, "c"), "c", name, 1))
		}
		for id := range 150 {
			row := []string{fmt.Sprint(id)}
			for _, c := range all {
				if c.value == nil || d.IntN(10) == 0 {
					row = append(row, "DEFAULT")
				} else {
					row = append(row, c.value())
				}
			}
			rows = append(rows, "("+strings.Join(row, ", ")+")")
		}
		f := setUp(t, on(db), "CREATE TABLE t ("+strings.Join(columns, ", ")+", id int PRIMARY KEY)").follow()
		f.exec("SET sql_mode = '', time_zone = '+09:00'; INSERT INTO t (id, " + strings.Join(names, ", ") + ") VALUES " + strings.Join(rows, ", "))
		printed := db.Query(t, "SET time_zone = '+00:00'; SELECT "+strings.Join(oracles, ", ")+" FROM t ORDER BY id")
		f.exec("DELETE FROM t ORDER BY id; SET sql_mode = '', time_zone = '+09:00'; INSERT INTO t (id, " + strings.Join(names, ", ") + ") VALUES " + strings.Join(rows, ", "))

		for _, asText := range []bool{false, true} {
			table := f.Chosen[0]
			for i, c := range table.Columns {
				if asText && c.Type.Kind != change.Bytes && c.Type.Kind != change.Float32 {
					table.Columns[i].Type = change.Type{Kind: change.Text}
				}
			}
			logged, loaded := f.follow().Drain()[0], f.Load(table)[0]
			st.Must(t, logged.Err)
			st.Equal(t, []int{len(logged.Rows), len(loaded.Rows)}, []int{3 * len(rows), len(rows)})
			for i, c := range all {
				for row := range logged.Rows {
					at := row % len(rows)
					want, state := expected(t, table.Columns[i].Type, printed[at][i])
					l, r := &logged.Columns[i], &loaded.Columns[i]
					if l.States[row] != state || r.States[at] != state || !bytes.Equal(l.Value(row), want) || !bytes.Equal(r.Value(at), want) {
						t.Errorf("%.40s as %s, row %d:\nserver %.2000q\nlog    %.2000q\nload   %.2000q", c.declared, table.Columns[i].Type.Kind, row, want, l.Value(row), r.Value(at))
						break
					}
				}
			}
		}
	})
}

func expected(t *testing.T, typ change.Type, printed string) ([]byte, change.State) {
	parse := text.For(typ)
	switch {
	case printed == testbed.Null:
		return make([]byte, typ.Width()), change.Null
	case typ.Kind == change.Float32 || typ.Kind == change.Float64:
		parse = text.Float(typ.Width())
	case strings.HasPrefix(printed, "0000-00-00") && typ.Width() > 0:
		printed = "-infinity"
	}
	value, ok := parse(nil, []byte(printed))
	if !ok {
		t.Fatalf("%q is no %s", printed, typ.Kind)
	}
	return value, change.Present
}

func TestReplacedTypesAreExactOrFail(t *testing.T) {
	const fails = "fails"
	onBoth(t, func(t *testing.T, s server, _ bool) {
		cases := []struct {
			declared, value string
			kind            change.Kind
			want            string
		}{
			{"tinyint(1)", "1", change.Bool, "1"},
			{"tinyint(1)", "7", change.Bool, fails},
			{"bit(1)", "1", change.Bool, "1"},
			{"bigint unsigned", "18446744073709551615", change.Int64, fails},
			{"float", "0.1", change.Float64, "0.1"},
			{"float", "7654321", change.Text, "7654321"},
			{"decimal(30, 2)", "5", change.Int8, "5"},
			{"decimal(30, 2)", "5.01", change.Int8, fails},
			{"char(36) CHARACTER SET utf16", "'00112233-4455-6677-8899-aabbccddeeff'", change.UUID, "00112233-4455-6677-8899-aabbccddeeff"},
			{"datetime", "'2020-02-29'", change.Date, "2020-02-29"},
			{"date", "0", change.Timestamp, "-infinity"},
			{"date", "'2021-02-31'", change.Date, fails},
			{"datetime", "'2021-00-09'", change.Timestamp, fails},
			{"datetime(2)", "'2021-02-31'", change.Text, "2021-02-31 00:00:00.00"},
			{"text CHARACTER SET cp1251", "_cp1251 X'98'", change.Text, fails},
		}
		sql, names := plainTable, []string(nil)
		for i, c := range cases {
			names = append(names, fmt.Sprint("t", i))
			sql += fmt.Sprintf("CREATE TABLE t%d (c %s, id int PRIMARY KEY);", i, c.declared)
		}
		f := setUp(t, s, sql)
		f.Choose(names...)
		for i, c := range cases {
			f.Chosen[i].Columns[0].Type = change.Type{Kind: c.kind}
		}
		f.follow()
		for i, c := range cases {
			f.exec(fmt.Sprintf("SET sql_mode = 'ALLOW_INVALID_DATES'; INSERT INTO t%d VALUES (%s, 1)", i, c.value))
			logged := f.Drain()[i]
			loaded, err := f.TryLoad(f.Chosen[i], 1, *st.Boundless())
			if c.want != fails {
				st.Lines(t, st.FirstColumn(append(loaded, logged)...), c.want, c.want)
				continue
			}
			for _, err := range []error{err, logged.Err} {
				st.Fails(t, err, nil, "column c (")
				st.Classified(t, err, change.Permanent, true)
				st.Equal(t, strings.Contains(err.Error(), "2021"), false)
			}
			st.Equal(t, len(logged.Rows)+logged.Columns[0].Len(), 0)
		}
	})
}

func TestTextKeyMustSurviveItsReplacedType(t *testing.T) {
	f := setUp(t, testbed.MySQL, "CREATE TABLE t (id varchar(9) PRIMARY KEY)")
	f.Chosen[0].Columns[0].Type = change.Type{Kind: change.Int32}
	b := f.follow().exec("INSERT INTO t VALUES ('7'), ('007')").Drain()[0]
	st.Lines(t, st.Show(b), "c 7")
	st.Fails(t, b.Err, nil, "types: {id: String}")
}
