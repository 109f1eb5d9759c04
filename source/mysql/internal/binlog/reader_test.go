package binlog

import (
	"bytes"
	"encoding/binary"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/rowtide/rowtide/change"
	"github.com/rowtide/rowtide/lsn"
	st "github.com/rowtide/rowtide/source/internal/sourcetest"
)

func TestOffsetsGoOnBeyond4GiB(t *testing.T) {
	s := newScript(false).gtid(1).query("BEGIN")
	// The server leaves some events out of a dump, which stands in here for a huge transaction.
	for range 3 {
		s.offset += 2 << 30
		s.insert(1)
	}
	second := s.commit().offset
	r, _, err := s.read(t, firstPlace())
	st.Must(t, err)
	saved, err := PlaceOf(r.Checkpoint().Position)
	st.Must(t, err)
	st.Equal(t, []uint64{saved.Offset(), uint64(saved.Entry())}, []uint64{second, FileStart})

	_, b, err := s.transaction(2, 5).read(t, saved)
	st.Must(t, err)
	st.Lines(t, st.Show(b), "c 5"+testShown)
	st.Equal(t, b.Rows[0].Version, lsn.ChangeVersion(0, 7<<offsetBits|second, 0))
}

func TestEventsWithoutOffsets(t *testing.T) {
	s := newScript(false).add(mariaGTIDEvent, le(8, 8)+le(3, 4)+"\x00")
	s.unplaced = true
	s.insert(1).offset += 100 // an annotation that was not sent
	s.unplaced = false
	r, b, err := s.commit().read(t, firstPlace())
	st.Must(t, err)
	st.Lines(t, append(st.FirstColumn(b), r.Checkpoint().Text), "1", "3-1-8")
	st.Equal(t, r.Place.Offset(), s.offset)
}

func TestGroupsThatUndoOrLoseRows(t *testing.T) {
	for cause, s := range map[string]*script{
		"rolled back": newScript(false).gtid(1).query("BEGIN").insert(1).query("ROLLBACK"),
		"incident":    newScript(false).gtid(1).add(incidentEvent, "\x01\x00\x00"),
		"crash":       newScript(false).gtid(9).query("BEGIN").insert(1).add(formatEvent, "\x01").transaction(1),
		"table map":   newScript(false).gtid(1).query("BEGIN").add(tableMapEvent, le(9, 8)+testMap[:9]).commit(),
	} {
		r, b, err := s.transaction(2, 2).read(t, firstPlace())
		st.Must(t, err)
		st.Fails(t, b.Err, change.ErrStale, cause)
		st.Equal(t, r.Checkpoint().Text, "30313233-3435-3637-3839-616263646566:1-2")
	}
}

func TestUnknownEventStopsUnlessItMayBeIgnored(t *testing.T) {
	s := newScript(true).add(172, "secret").transaction(1, 1)
	_, _, err := s.read(t, firstPlace())
	st.Fails(t, err, change.ErrHistoryLost, "type 172")
	s.events[2][17] = ignorableFlag
	_, b, err := s.read(t, firstPlace())
	st.Must(t, err)
	st.Lines(t, st.FirstColumn(b), "1")
}

func TestNoCheckpointPassesADamagedByte(t *testing.T) {
	for _, s := range []*script{newScript(false).transaction(1, 1), newScript(false).compressed(2)} {
		for _, e := range s.events[2:] {
			for i := range e {
				e[i] ^= 0x10
				if r, _, err := s.read(t, firstPlace()); err == nil || r.Reached() != firstPlace().Value {
					t.Errorf("byte %d of an event of type %d: reached %s, %v", i, e[4], &r.Place, err)
				}
				e[i] ^= 0x10
			}
		}
	}
}

func TestEventsMayBeCutAnywhere(t *testing.T) {
	s := newScript(false).compressed(30).transaction(2, 1, 2, 3)
	for s.pieceSize = headerSize + 4; s.pieceSize < 400; s.pieceSize++ {
		r, b, err := s.read(t, firstPlace())
		st.Must(t, err)
		st.Equal(t, []uint64{uint64(len(b.Rows)), r.Place.Offset()}, []uint64{33, s.offset})
	}
}

func TestTransactionWithoutGTIDEndsTheSet(t *testing.T) {
	s := newScript(true).transaction(1, 1).transaction(0, 2)
	s.events[7][4] = anonymousGTIDEvent
	r, _, err := s.read(t, firstPlace())
	st.Must(t, err)
	st.Equal(t, r.Checkpoint().Text, r.Place.String())
}

// allocated reads a script into batches of a thousand rows.
func allocated(t *testing.T, s *script) (count, size uint64) {
	r, b := s.open(firstPlace())
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for err := r.Arrive(); r.Place.Offset() < s.offset; {
		st.Must(t, err)
		if b[0].Room.Rows > 1000 || b[0].Room.Full() {
			b[0].Reset()
			b[0].Room.Rows = 1000
		}
		_, err = r.Next(b, b[0].Room, time.Time{})
	}
	runtime.ReadMemStats(&after)
	return after.Mallocs - before.Mallocs, after.TotalAlloc - before.TotalAlloc
}

func TestMemoryDoesNotGrowWithRows(t *testing.T) {
	const rows = 100_000 // about 14 MB of events
	single := newScript(false)
	for n := range uint64(rows) {
		single.transaction(n+1, n)
	}
	for name, s := range map[string]*script{"one a transaction": single, "compressed": newScript(false).compressed(rows)} {
		if count, size := allocated(t, s); count > rows/100 || size > 4<<20 {
			t.Errorf("%s: %d allocations of %d bytes in all", name, count, size)
		}
	}
}

// The events have no checksums, so that damage gets to the decoders.
func FuzzEvents(f *testing.F) {
	update := newScript(true).gtid(1).query("XA START X''").insert(1).add(tableMapEvent, le(9, 8)+testMap).
		add(writeRowsV1Event+1, le(9, 6)+le(1, 2)+"\x07\x7f\x7f"+"\x00"+le(1, 4)+testCells+"\x00"+le(1, 4)+testCells).add(xaPrepareEvent, "\x00")
	for _, s := range []*script{
		newScript(true).add(previousGTIDsEvent, le(0, 8)).transaction(1, 1, 2), newScript(true).compressed(1), update,
		newScript(true).add(gtidListEvent, le(1, 4)+le(0, 8)+le(5, 8)).add(mariaGTIDEvent, le(8, 8)+le(3, 4)+"\x01").query("ALTER TABLE t MODIFY n int"),
		newScript(true).add(taggedGTIDEvent, "\x02\x00\x00\x04\x04\x06\x02a\x0c\x02").add(compressedQueryEvent, le(0, 8)+le(0, 6)+"\x81\x01\x78\x9c\x4b\x04\x00"),
	} {
		f.Add(slices.Concat(s.events[2:]...))
	}
	f.Fuzz(func(t *testing.T, log []byte) {
		s := newScript(true)
		for log = bytes.Clone(log); len(log) > 0; {
			size := len(log)
			if size >= headerSize {
				size = min(size, max(headerSize, int(binary.LittleEndian.Uint32(log[9:]))))
				binary.LittleEndian.PutUint32(log[9:], uint32(size))
			}
			s.events, log = append(s.events, log[:size]), log[size:]
		}
		if r, _, err := s.read(t, firstPlace()); err != nil {
			st.Fails(t, err, change.ErrHistoryLost, "")
		} else {
			r.Checkpoint()
		}
	})
}

func FuzzRows(f *testing.F) {
	f.Add(testMap[6:], "\x07\x7f\x00"+le(1, 4)+testCells)
	f.Fuzz(func(t *testing.T, described, rows string) {
		s := newScript(true).gtid(1).query("BEGIN").add(tableMapEvent, le(9, 8)+testMap[:6]+described).add(writeRowsV1Event, le(9, 8)+rows).commit()
		r, b, err := s.read(t, firstPlace())
		st.Must(t, err)
		if _, local := change.Classify(b.Err); b.Err != nil && !local || r.Place.Offset() != s.offset {
			t.Errorf("damaged rows stopped more than their table: %v", b.Err)
		}
	})
}
