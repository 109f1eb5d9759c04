package mysql_test

import (
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"net/netip"
	"strconv"
	"strings"
	"time"
)

// dice makes SQL for random values, with a liking for the ends of each range.
type dice struct{ *rand.Rand }

func pick[T any](d dice, from ...T) T { return from[d.IntN(len(from))] }

func (d dice) integer(bits int, unsigned bool) string {
	n := pick(d, 0, 1, math.MaxUint64, 1<<63, 1<<63-1, d.Uint64(), d.Uint64(), d.Uint64()>>d.IntN(64))
	if unsigned {
		return fmt.Sprint(n >> (64 - bits))
	}
	return fmt.Sprint(int64(n) >> (64 - bits))
}

func (d dice) decimal(precision, scale int) string {
	digits := make([]byte, d.IntN(precision)+1)
	for i := range digits {
		digits[i] = pick(d, '0', '9', byte('0'+d.IntN(10)))
	}
	n, _ := new(big.Rat).SetString(fmt.Sprintf("%s%se-%d", pick(d, "", "-"), digits, scale))
	return n.FloatString(scale)
}

func (d dice) double() string {
	f := pick(d, math.Float64frombits(d.Uint64()>>2), d.NormFloat64()*math.Pow10(d.IntN(44)-22), float64(d.IntN(99))*math.Pow10(d.IntN(44)-22),
		0, math.MaxFloat64, math.SmallestNonzeroFloat64)
	return strconv.FormatFloat(f*pick(d, 1.0, -1), 'e', -1, 64)
}

func (d dice) float() string {
	return strconv.FormatFloat(float64(pick(d, math.Float32frombits(d.Uint32()>>2), float32(d.NormFloat64()), 7654321, -math.MaxFloat32)), 'e', -1, 64)
}

func (d dice) moment(firstYear, lastYear int) string {
	low, high := time.Date(firstYear, 1, 1, 0, 0, 1, 0, time.UTC).UnixMicro(), time.Date(lastYear, 12, 31, 23, 59, 58, 0, time.UTC).UnixMicro()
	return time.UnixMicro(pick(d, low, high, low+d.Int64N(high-low), low+d.Int64N(high-low))).UTC().Format("'2006-01-02 15:04:05.000000'")
}

func (d dice) duration() string {
	return pick(d, "'-838:59:59'", "'838:59:59'", "'00:00:00'", fmt.Sprintf("'-00:00:00.%06d'", 100_000+d.IntN(800_000)),
		fmt.Sprintf("'%s%d:%02d:%02d.%06d'", pick(d, "", "-"), 1+d.IntN(837), d.IntN(60), d.IntN(60), d.IntN(1e6)))
}

func (d dice) bytes(most int) []byte {
	b := make([]byte, pick(d, 0, most, d.IntN(most+1)))
	for i := range b {
		b[i] = pick(d, 0, ' ', 0xff, byte(d.Uint32()))
	}
	return b
}

func (d dice) binary(most int) string { return fmt.Sprintf("X'%x'", d.bytes(most)) }

// text leaves it to the server to put a question mark for what a character set lacks.
func (d dice) text(most int) string {
	runes := make([]rune, pick(d, 0, most, d.IntN(most+1)))
	for i := range runes {
		runes[i] = pick(d, ' ', '"', '\\', '😀', '€', 'ｱ', d.Int32N(0x80), d.Int32N(0x80), d.Int32N(0x500), 0x3041+d.Int32N(80), 0x4e00+d.Int32N(0x5000))
	}
	return fmt.Sprintf("_utf8mb4 X'%x'", string(runes))
}

func (d dice) address() string {
	var b [16]byte
	for i := 0; i < 16; i += 2 {
		if d.IntN(3) == 0 {
			b[i], b[i+1] = pick(d, 0, 0xff, byte(d.Uint32())), pick(d, 0xff, byte(d.Uint32()))
		}
	}
	return pick(d, "'::ffff:1.2.3.4'", "'::1.2.0.0'", "'::1'", "'::'", "'"+netip.AddrFrom16(b).StringExpanded()+"'", "'"+netip.AddrFrom16(b).StringExpanded()+"'")
}

func (d dice) json(depth int) string {
	var parts []string
	switch kind := d.IntN(4); {
	case depth == 0 || kind == 0:
		return pick(d, "NULL", "TRUE", "FALSE", d.integer(16, false), d.integer(32, false), d.integer(64, false), d.integer(64, true),
			"CAST("+d.integer(pick(d, 16, 32), true)+" AS UNSIGNED)", d.double(), d.double(), d.text(20), d.text(200), d.decimal(30, 10), d.decimal(4, 4),
			d.binary(200), "CAST("+d.moment(1, 9999)+" AS DATETIME(6))", "CAST("+d.moment(1, 9999)+" AS DATE)", "CAST("+d.duration()+" AS TIME(6))")
	case kind == 1:
		for range d.IntN(6) {
			parts = append(parts, d.json(depth-1))
		}
		if d.IntN(40) == 0 { // offsets then take four bytes
			parts = append(parts, "REPEAT('x', 70000)", "70000", "-7")
		}
		return "JSON_ARRAY(" + strings.Join(parts, ", ") + ")"
	}
	for range d.IntN(6) {
		parts = append(parts, d.text(5), d.json(depth-1))
	}
	return "JSON_OBJECT(" + strings.Join(parts, ", ") + ")"
}

func members(n int) string {
	labels := make([]string, n)
	for i := range labels {
		labels[i] = fmt.Sprintf("'é%d'", i)
	}
	return strings.Join(labels, ",")
}
