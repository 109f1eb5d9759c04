// Package lsn holds log positions, offsets and row versions, in a form that fits every source.
package lsn

import (
	"cmp"
	"time"
)

// Position is a place in a source's log. Epoch and Value order positions; the rest is carried along.
type Position struct {
	// Epoch rises whenever Values stop being comparable: a new slot, a restore, another server.
	Epoch uint16 `json:"epoch"`
	// Value is PostgreSQL's LSN, or MySQL's file number and offset.
	Value uint64 `json:"value"`
	// Token is whatever else the source needs to resume here, such as a GTID set. Only the source reads it.
	Token string `json:"token,omitempty"`
	// Text is the position in the server's own notation.
	Text string `json:"text"`
}

// Compare returns -1, 0 or 1 as p lies before, at or after q.
func (p Position) Compare(q Position) int {
	return cmp.Or(cmp.Compare(p.Epoch, q.Epoch), cmp.Compare(p.Value, q.Value))
}

// Offset is a position with the source's time at that position.
type Offset struct {
	Position
	Time time.Time `json:"time"`
}

// IsZero reports whether o names no position.
func (o Offset) IsZero() bool { return o.Position == Position{} }
