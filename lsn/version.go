package lsn

import (
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"fmt"
)

// Version ranks the states of one row. It comes from the log and never from a clock, so a replay repeats it.
//
// It is a 128-bit integer: epoch (16 bits), position value (64), ordinal (48). Destinations store it, so the
// layout can never change.
type Version struct{ Hi, Lo uint64 }

// Ordinals below this belong to loads, so a change committed exactly at a floor still outranks the load.
const firstChange = 1 << 24

// ChangeVersion is the version of a table's nth row, from 0, in the transaction at value.
func ChangeVersion(epoch uint16, value, n uint64) Version {
	return pack(epoch, value, firstChange+n)
}

// LoadVersion is the version of every row of a table's nth load. Counting loads lifts each floor above the last
// even when the log has not moved.
func LoadVersion(floor Position, n uint32) Version {
	return pack(floor.Epoch, floor.Value, uint64(min(n, firstChange-1)))
}

func pack(epoch uint16, value, ordinal uint64) Version {
	return Version{Hi: uint64(epoch)<<48 | value>>16, Lo: value<<48 | ordinal}
}

// Epoch returns the epoch of the version's position.
func (v Version) Epoch() uint16 { return uint16(v.Hi >> 48) }

// Value returns the value of the version's position.
func (v Version) Value() uint64 { return v.Hi<<16 | v.Lo>>48 }

// Compare returns -1, 0 or 1 as v is below, equal to or above w.
func (v Version) Compare(w Version) int {
	return cmp.Or(cmp.Compare(v.Hi, w.Hi), cmp.Compare(v.Lo, w.Lo))
}

// String returns 32 hex digits, which sort as versions do.
func (v Version) String() string { return fmt.Sprintf("%016x%016x", v.Hi, v.Lo) }

// MarshalText returns String.
func (v Version) MarshalText() ([]byte, error) { return []byte(v.String()), nil }

// UnmarshalText reads what String wrote.
func (v *Version) UnmarshalText(text []byte) error {
	b, err := hex.AppendDecode(nil, text)
	if err != nil || len(b) != 16 {
		return fmt.Errorf("version %q is not 32 hex digits", text)
	}
	*v = Version{Hi: binary.BigEndian.Uint64(b), Lo: binary.BigEndian.Uint64(b[8:])}
	return nil
}
