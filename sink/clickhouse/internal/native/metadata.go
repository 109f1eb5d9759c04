package native

import (
	"time"

	"github.com/rowtide/rowtide/change"
)

// Versions appends each row's version as a UInt128.
func Versions(buf []byte, rows []change.Row, _ time.Time) []byte {
	for i := range rows {
		buf = le.AppendUint64(le.AppendUint64(buf, rows[i].Version.Lo), rows[i].Version.Hi)
	}
	return buf
}

// Deleted appends a UInt8 for each row: 1 for a delete.
func Deleted(buf []byte, rows []change.Row, _ time.Time) []byte {
	for i := range rows {
		buf = append(buf, flag(rows[i].Op == change.Delete))
	}
	return buf
}

// Ops appends each row's operation as an Enum8 whose numbers are the letters themselves.
func Ops(buf []byte, rows []change.Row, _ time.Time) []byte {
	for i := range rows {
		buf = append(buf, byte(rows[i].Op))
	}
	return buf
}

// CommitTimes appends each row's commit time as a Nullable(DateTime64(6)). A loaded row has none.
func CommitTimes(buf []byte, rows []change.Row, _ time.Time) []byte {
	for i := range rows {
		buf = append(buf, flag(rows[i].Op == change.Read))
	}
	for i := range rows {
		buf = le.AppendUint64(buf, uint64(rows[i].Committed))
	}
	return buf
}

// LoadTimes appends now for each row as a DateTime64(6).
func LoadTimes(buf []byte, rows []change.Row, now time.Time) []byte {
	micros := uint64(now.UnixMicro())
	for range rows {
		buf = le.AppendUint64(buf, micros)
	}
	return buf
}
