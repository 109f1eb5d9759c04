package engine

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/rowtide/rowtide/change"
	"github.com/rowtide/rowtide/engine/internal/rules"
	"github.com/rowtide/rowtide/sink"
)

// A window keeps a chunk from undoing the log in an ordered sink. It notes the keys that the log writes, and then
// passes a fence. So whatever the log has written is either seen by a later read, or noted; and a noted key needs no
// chunk, since the log brings all of its changes.
//
// A fence can wait for a long transaction, so one window serves many chunks, until it has noted too much.
// The gate's lock guards it.
type window struct {
	noted map[string]struct{}
	bytes int
	users int
}

const (
	// A window takes no new chunks above windowRetires bytes, and fails those that it has above windowBursts.
	windowRetires = 4 << 20
	windowBursts  = 4 * windowRetires
	bytesPerNote  = 48
)

var errBurst = errors.New("the log wrote too many rows while a chunk was read")

func (w *window) note(b *change.Batch) {
	key := keyer(b)
	for row := 0; row < len(b.Rows) && w.bytes <= windowBursts; row++ {
		k := key(row)
		if _, ok := w.noted[string(k)]; !ok {
			w.noted[string(k)] = struct{}{}
			w.bytes += len(k) + bytesPerNote
		}
	}
}

// sift returns a chunk less the noted keys.
func (w *window) sift(b *change.Batch) (*change.Batch, error) {
	if w.bytes > windowBursts {
		return nil, errBurst
	}
	key := keyer(b)
	keep := func(row int) bool {
		_, noted := w.noted[string(key(row))]
		return !noted
	}
	for row := 0; row < len(b.Rows) && len(w.noted) > 0; row++ {
		if !keep(row) {
			return copyRows(b, keep, nil), nil
		}
	}
	return b, nil
}

// windows hands out a table's windows to the chunks of one task. A versioned sink needs none, and gets nil.
type windows struct {
	*pipeline
	ticket rules.Task
	gate   *gate

	opening sync.Mutex
	current *window
}

// enter returns a window that has passed its fence, for the caller to leave.
func (ws *windows) enter(ctx context.Context) (*window, error) {
	if ws.kind == sink.Versioned {
		return nil, nil
	}
	ws.opening.Lock()
	defer ws.opening.Unlock()
	ws.gate.Lock()
	w := ws.current
	fresh := w == nil || w.bytes > windowRetires
	if fresh {
		w = &window{noted: map[string]struct{}{}, users: 1}
		ws.gate.windows = append(ws.gate.windows, w)
	}
	w.users++
	ws.gate.Unlock()
	if !fresh {
		return w, nil
	}
	ws.close()
	ws.current = w
	if _, err := ws.passFence(ctx, ws.ticket); err != nil {
		ws.leave(w)
		ws.close()
		return nil, err
	}
	return w, nil
}

func (ws *windows) leave(w *window) {
	if w == nil {
		return
	}
	ws.gate.Lock()
	defer ws.gate.Unlock()
	if w.users--; w.users == 0 {
		ws.gate.windows = slices.DeleteFunc(ws.gate.windows, func(other *window) bool { return other == w })
	}
}

// close ends the noting, once the chunks have left.
func (ws *windows) close() {
	ws.leave(ws.current)
	ws.current = nil
}
