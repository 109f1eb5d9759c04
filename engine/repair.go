package engine

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"slices"

	"github.com/rowtide/rowtide/change"
	"github.com/rowtide/rowtide/sink"
)

// keyHash stands for a key in the state, which holds no values. A collision only makes a repair rewrite a sound row.
func keyHash(key []byte) uint64 {
	sum := sha256.Sum256(key)
	return binary.BigEndian.Uint64(sum[:])
}

func (l *loader) chosen(key []byte) bool {
	_, found := slices.BinarySearch(l.only, keyHash(key))
	return found
}

// narrow returns the rows of a chunk that the load is to write.
func (l *loader) narrow(ctx context.Context, b *change.Batch) (*change.Batch, error) {
	if l.only == nil {
		return b, nil
	}
	s, err := scanner(l.Sink)
	if err != nil {
		return nil, err
	}
	var keep []bool
	if err := s.Digest(ctx, l.to.Table, b, func(key []byte, _ uint64) { keep = append(keep, l.chosen(key)) }); err != nil {
		return nil, err
	}
	return copyRows(b, func(row int) bool { return keep[row] }, nil), nil
}

// removeExtras ends a repair. Each of its keys that the source has is at or above the floor by now.
func (l *loader) removeExtras(ctx context.Context) error {
	s, err := scanner(l.Sink)
	if err != nil || !l.to.Sweep {
		return err
	}
	return l.retry(ctx, l.ticket, func() error { return s.Remove(ctx, l.to.Table, l.version, l.chosen) })
}

func scanner(s sink.Sink) (sink.Scanner, error) {
	if s, ok := optional[sink.Scanner](s); ok {
		return s, nil
	}
	return nil, change.TableErrorf("this sink cannot be read back, so it cannot be verified; give the pipeline's --sink, or send a table again with `rowtide resync`")
}
