package main

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"math/big"
	"strconv"
	"strings"
	"time"
)

// An eventSum is the checksum of the rows in Debezium's events.
type eventSum struct {
	rows      int
	sum, term big.Int
	text      []byte
}

func (s *eventSum) checksum() checksum { return checksum{strconv.Itoa(s.rows), s.sum.String()} }

// add reads the event's row by itself, because encoding/json would take longer than the work that is measured.
func (s *eventSum) add(w workload, key, event []byte) error {
	_, rest, _ := strings.Cut(string(event), `"after":{`)
	s.text = s.text[:0]
	for _, c := range w.columns {
		var value string
		var ok bool
		if value, rest, ok = cutField(rest, c.name); !ok {
			return fmt.Errorf("the destination differs: no %s in the event %q", c.name, event)
		}
		if c.name == "id" && string(key) != `{"id":`+value+"}" {
			return fmt.Errorf("the destination differs: row %s has the key %q", value, key)
		}
		s.text = append(append(s.text, c.kind.eventText(value)...), '|')
	}
	hash := sha256.Sum256(s.text[:len(s.text)-1])
	s.sum.Add(&s.sum, s.term.SetUint64(binary.BigEndian.Uint64(hash[:])>>8))
	s.rows++
	return nil
}

// cutField takes a scalar of that name off the front of a JSON object's members.
func cutField(members, name string) (value, rest string, ok bool) {
	rest, ok = strings.CutPrefix(members, `"`+name+`":`)
	if quoted, err := strconv.QuotedPrefix(rest); ok && err == nil {
		value, err = strconv.Unquote(quoted)
		return value, strings.TrimPrefix(rest[len(quoted):], ","), err == nil
	}
	end := strings.IndexAny(rest, ",}")
	if !ok || end < 0 {
		return "", "", false
	}
	return rest[:end], rest[end+1:], true
}

// These turn a value in an event into its text in the source's checksum. A malformed one gives some other text.

func asIs(value string) string { return value }

func cents(decimal string) string {
	n, _ := strconv.Atoi(strings.Replace(decimal, ".", "", 1))
	return strconv.Itoa(n)
}

var bit = strings.NewReplacer("true", "1", "false", "0").Replace

// spacedJSON restores the spaces that Debezium leaves out of JSON from MySQL's log.
var spacedJSON = strings.NewReplacer(": ", ": ", ", ", ", ", ":", ": ", ",", ", ").Replace

func microseconds(timestamp string) string {
	t, _ := time.Parse(time.RFC3339Nano, timestamp)
	return strconv.FormatInt(t.UnixMicro(), 10)
}
