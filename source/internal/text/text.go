// Package text converts between the text that a server prints for a value and the bytes of a change.Vector.
//
// A conversion is exact or it fails. Parsers do not allocate, and report no reason, which could only quote the value.
package text

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"strconv"

	"github.com/rowtide/rowtide/change"
)

// A Parser appends the bytes of the value that s spells to dst. If it fails, it may have appended some.
type Parser func(dst, s []byte) (out []byte, ok bool)

// For returns the parser of one value or array element of type t, or nil if the type is not valid.
func For(t change.Type) Parser {
	t.Array = false
	switch t.Kind {
	case change.Bool:
		return parseBool
	case change.Int8, change.Int16, change.Int32, change.Int64:
		return signed(t.Width())
	case change.Uint8, change.Uint16, change.Uint32, change.Uint64:
		return unsigned(t.Width())
	case change.Float32, change.Float64:
		return exactFloat(t.Width())
	case change.Decimal:
		return decimal(t)
	case change.Date:
		return parseDate
	case change.Timestamp, change.TimestampTZ:
		return parseTimestamp
	case change.UUID:
		return parseUUID
	case change.Bytes, change.Text:
		return verbatim
	}
	return nil
}

// Format appends text that For(t) parses back to value, which is one value or array element.
func Format(dst []byte, t change.Type, value []byte) []byte {
	switch t.Kind {
	case change.Bool, change.Uint8, change.Uint16, change.Uint32, change.Uint64:
		return strconv.AppendUint(dst, readUint(value), 10)
	case change.Int8, change.Int16, change.Int32, change.Int64:
		return strconv.AppendInt(dst, readInt(value), 10)
	case change.Float32, change.Float64:
		return strconv.AppendFloat(dst, readFloat(value), 'g', -1, 8*len(value))
	case change.Decimal:
		return formatDecimal(dst, value, t.Scale)
	case change.Date:
		return formatDate(dst, readInt(value))
	case change.Timestamp, change.TimestampTZ:
		return formatTimestamp(dst, readInt(value))
	case change.UUID:
		for _, group := range [][]byte{value[:4], value[4:6], value[6:8], value[8:10]} {
			dst = append(hex.AppendEncode(dst, group), '-')
		}
		return hex.AppendEncode(dst, value[10:])
	case change.Bytes, change.Text:
	}
	return append(dst, value...)
}

// Reversible accepts only text that Format gives back, which keeps two keys such as 7 and 007 from becoming one.
func Reversible(parse Parser, t change.Type) Parser {
	var printed []byte
	return func(dst, s []byte) ([]byte, bool) {
		out, ok := parse(dst, s)
		if ok {
			printed = Format(printed[:0], t, out[len(dst):])
		}
		return out, ok && bytes.Equal(printed, s)
	}
}

func verbatim(dst, s []byte) ([]byte, bool) { return append(dst, s...), true }

func parseBool(dst, s []byte) ([]byte, bool) {
	switch string(s) {
	case "t", "1", "true":
		return append(dst, 1), true
	case "f", "0", "false":
		return append(dst, 0), true
	}
	return dst, false
}

func parseUUID(dst, s []byte) ([]byte, bool) {
	if len(s) != 36 || s[8] != '-' || s[13] != '-' || s[18] != '-' || s[23] != '-' {
		return dst, false
	}
	var digits [32]byte
	copy(digits[:], s[:8])
	copy(digits[8:], s[9:13])
	copy(digits[12:], s[14:18])
	copy(digits[16:], s[19:23])
	copy(digits[20:], s[24:])
	dst, err := hex.AppendDecode(dst, digits[:])
	return dst, err == nil
}

// appendUint appends the low bytes of n.
func appendUint(dst []byte, n uint64, width int) []byte {
	return binary.LittleEndian.AppendUint64(dst, n)[:len(dst)+width]
}

func readUint(value []byte) uint64 {
	var wide [8]byte
	copy(wide[:], value)
	return binary.LittleEndian.Uint64(wide[:])
}

func readInt(value []byte) int64 {
	spare := 64 - 8*len(value)
	return int64(readUint(value)<<spare) >> spare
}
