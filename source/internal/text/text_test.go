package text_test

import (
	"bytes"
	"encoding/binary"
	"math/big"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/rowtide/rowtide/change"
	"github.com/rowtide/rowtide/source/internal/text"
)

func kind(k change.Kind) change.Type { return change.Type{Kind: k} }

func decimal(precision, scale int) change.Type {
	return change.Type{Kind: change.Decimal, Precision: precision, Scale: scale}
}

// cases maps each text to how its value is formatted, or to "" if it must be refused.
var cases = map[change.Type]map[string]string{
	kind(change.Bool):  {"t": "1", "false": "0", "2": "", "": ""},
	kind(change.Int8):  {"-128": "-128", "127": "127", "128": "", "-129": "", "5.00": "5", "5.01": "", "1e2": "100", "-": "", "": "", "1x": ""},
	kind(change.Int64): {"-9223372036854775808": "-9223372036854775808", "9223372036854775808": "", "18446744073709551617": ""},
	kind(change.Uint64): {
		"18446744073709551615": "18446744073709551615", "18446744073709551616": "", "-1": "", "-0": "0",
	},
	kind(change.Float32): {"0.1": "0.1", "16777217": "", "1e39": "", "NaN": "NaN", "-Infinity": "-Inf"},
	kind(change.Float64): {"1.50": "1.5", "9007199254740993": "", "1e-400": "", "x": ""},
	decimal(5, 2):        {"999.99": "999.99", "-.5": "-0.50", "-0.07": "-0.07", "1000.00": "", "1.2.00": "", "1000": "", "0.001": "", "1.230": "1.23", "NaN": "", "1e-2": "0.01", ".": ""},
	kind(change.Date): {
		"2024-02-29": "2024-02-29", "2023-02-29": "", "0044-03-15 BC": "0044-03-15 BC", "-infinity": "-infinity",
		"2024-01-01 00:00:00": "2024-01-01", "2024-01-01 00:00:01": "", "2024-13-01": "",
	},
	kind(change.TimestampTZ): {
		"2024-01-01 00:00:00.5+05:30:15": "2023-12-31 18:29:45.5", "294276-12-31 23:59:59+00": "infinity",
		"2024-01-01 24:00:00": "", "2024-01-01 00:00:00.1234567": "", "2024-01-01 00:00:00+5": "",
	},
	kind(change.UUID): {
		"A0EEBC99-9c0b-4ef8-bb6d-6bb9bd380a11": "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", "g0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11": "", "a0": "",
	},
}

func convert(typ change.Type, s string) string {
	if value, ok := text.For(typ)(nil, []byte(s)); ok {
		return string(text.Format(nil, typ, value))
	}
	return ""
}

func TestConversionsAreExactOrRefused(t *testing.T) {
	for typ, texts := range cases {
		for s, want := range texts {
			if got := convert(typ, s); got != want {
				t.Errorf("%s %q: got %q, want %q", typ.Kind, s, got, want)
			}
		}
	}
}

func TestDecimalsAgreeWithBigNumbers(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		precision := rapid.IntRange(1, 76).Draw(t, "precision")
		scale := rapid.IntRange(0, precision).Draw(t, "scale")
		s := rapid.StringMatching(`-?[0-9]{1,60}(\.[0-9]{1,40})?`).Draw(t, "text")
		exact, _ := new(big.Rat).SetString(s)
		want := exact.FloatString(scale)
		rounded, _ := new(big.Rat).SetString(want)
		if digits := strings.TrimLeft(strings.Replace(want, ".", "", 1), "-0"); rounded.Cmp(exact) != 0 || len(digits) > precision {
			want = ""
		}
		if got := convert(decimal(precision, scale), s); got != want {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
}

func TestTimestampsAgreeWithPackageTime(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		micros := rapid.Int64Range(-6e16, 9e18).Draw(t, "micros")
		zone := time.FixedZone("", 60*rapid.IntRange(-900, 900).Draw(t, "minutes"))
		s := time.UnixMicro(micros).In(zone).Format("2006-01-02 15:04:05.999999-07:00")
		value, ok := text.For(kind(change.TimestampTZ))(nil, []byte(s))
		if !ok || int64(binary.LittleEndian.Uint64(value)) != micros {
			t.Fatalf("%s: got %x, %t", s, value, ok)
		}
	})
}

func FuzzParse(f *testing.F) {
	for _, texts := range cases {
		for s := range texts {
			f.Add([]byte(s))
		}
	}
	f.Fuzz(func(t *testing.T, s []byte) {
		for typ := range cases {
			parse := text.For(typ)
			value, ok := parse(nil, s)
			if !ok {
				continue
			}
			printed := text.Format(nil, typ, value)
			if again, ok := parse(nil, printed); !ok || len(value) != typ.Width() || !bytes.Equal(again, value) {
				t.Fatalf("%s: %q gave %x, which prints as %q and gives %x", typ.Kind, s, value, printed, again)
			}
		}
	})
}
