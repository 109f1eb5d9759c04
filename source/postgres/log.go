package postgres

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/rowtide/rowtide/change"
	"github.com/rowtide/rowtide/lsn"
	"github.com/rowtide/rowtide/source"
	"github.com/rowtide/rowtide/source/postgres/internal/decode"
	"github.com/rowtide/rowtide/source/postgres/internal/session"
	"github.com/rowtide/rowtide/source/postgres/internal/stream"
)

// Status validates the server, the slot and the publication, in one query.
func (s *Source) Status(ctx context.Context, memoText string, checkpoint func() lsn.Position) (source.Status, error) {
	v, err := s.validate(ctx, memoText, checkpoint)
	if err != nil {
		return source.Status{}, err
	}
	status := source.Status{End: offset(v.End, v.Time)}
	if v.Slot.Restart != 0 {
		status.Retained = max(0, int64(v.End-v.Slot.Restart))
	}
	return status, nil
}

func (s *Source) validate(ctx context.Context, memoText string, checkpoint func() lsn.Position) (*survey, error) {
	m, err := s.recall(memoText)
	if err != nil {
		return nil, err
	}
	if m.System != "" {
		s.followed.Store(&m.Primary)
	}
	v, err := s.survey(ctx, s.slot, s.publication)
	if err != nil {
		return nil, err
	}
	if err := v.intact(m); err != nil {
		return nil, err
	}
	from := checkpoint().Value
	if from > v.Flushed {
		// The checkpoint is newer than the answer, so the log may have grown in between.
		later, err := s.survey(ctx, s.slot, s.publication)
		if err == nil {
			err = later.intact(m)
		}
		if err != nil {
			return nil, err
		}
		v.Flushed = later.Flushed
	}
	return v, v.holds(from)
}

// Follow streams the log by version 1 of pgoutput's protocol, which sends only what has committed.
func (s *Source) Follow(ctx context.Context, memoText string, from lsn.Offset, tables []source.Followed) (source.Log, error) {
	checkpoint := func() lsn.Position { return from.Position }
	v, err := s.validate(ctx, memoText, checkpoint)
	if err != nil {
		return nil, err
	}
	m, _ := readMemo(memoText) // it was just validated
	start := from
	if from.Token != "" {
		start.Value = v.Slot.Confirmed
	}
	st, err := s.openStream(ctx, v, m, start.Value)
	if err != nil {
		return nil, err
	}
	// Only now that we hold the slot can nobody else move it.
	if v, err = s.validate(ctx, memoText, checkpoint); err != nil {
		st.Close()
		return nil, err
	}
	start.Value = max(start.Value, v.Slot.Confirmed)
	tables = slices.Clone(tables)
	for i := range tables {
		tables[i].From = max(tables[i].From, from.Value)
	}
	l := &log{ctx: ctx, stream: st, decoder: decode.NewLog(start, tables), unwatch: context.AfterFunc(s.life, st.Close)}
	l.recap = recap{from: from, slot: start.Value, done: start.Value == from.Value}
	l.sound.Store(l.done)
	return l, nil
}

// replication opens a replication connection to a primary that was just surveyed.
func (s *Source) replication(ctx context.Context, p session.Primary, wrap func(net.Conn, time.Duration) net.Conn) (*pgconn.PgConn, error) {
	conn, err := s.config.Replication(ctx, wrap)
	if err == nil && session.PrimaryOf(conn) != p {
		session.Close(conn)
		return nil, session.Transientf("the replication connection reached another server than the others did")
	}
	return conn, err
}

func (s *Source) openStream(ctx context.Context, v *survey, m memo, from uint64) (*stream.Stream, error) {
	enable, err := s.lacksFailover(ctx, v, m)
	if err != nil {
		return nil, err
	}
	conn, err := s.replication(ctx, m.Primary, stream.Pace)
	if err != nil {
		return nil, err
	}
	if enable {
		err = conn.Exec(ctx, enableFailoverCommand(s.slot)).Close()
	}
	if err == nil {
		err = conn.SyncConn(ctx)
	}
	if err != nil {
		session.Close(conn)
		return nil, session.Classify(ctx, err)
	}
	taken, err := conn.Hijack()
	if err != nil {
		session.Close(conn)
		return nil, err
	}
	command := fmt.Sprintf("START_REPLICATION SLOT %s LOGICAL %s (proto_version '1', publication_names %s)",
		session.Ident(s.slot), position(from).Text, session.Literal(session.Ident(s.publication)))
	st, err := stream.Start(ctx, taken.Conn, command, s.stopping)
	return st, streamError(ctx, err)
}

// stopping reports whether the server is shutting down.
func (s *Source) stopping(ctx context.Context) bool {
	err := s.pool.Exec(ctx, "SELECT")
	if err != nil {
		err = s.pool.Exec(ctx, "SELECT") // only a new connection is told why
	}
	return session.Code(err) == session.CannotConnectNow
}

// streamError picks out what the server would say again at the same place in the log: a publication that did not
// exist then, an invalid slot, a missing segment, or a value that it cannot print.
func streamError(ctx context.Context, err error) error {
	err = session.Classify(ctx, err)
	code := session.Code(err)
	if code == session.UndefinedObject || code == session.WrongState || code == session.UndefinedFile || strings.HasPrefix(code, session.DataException) {
		return lost("%v", err)
	}
	return err
}

// log implements source.Log.
type log struct {
	ctx     context.Context
	stream  *stream.Stream
	decoder *decode.Log
	unwatch func() bool
	recap
	// sound is recap.done for Acknowledge, which must not move the slot before then.
	sound    atomic.Bool
	withheld atomic.Uint64
}

func (l *log) Next(batches []*change.Batch, room *change.Room, deadline time.Time) (boundary bool, err error) {
	for !boundary && !room.Full() {
		m, err := l.stream.Receive(deadline)
		switch {
		case err == nil:
			if boundary, err = l.take(m, batches); err != nil {
				return false, err
			}
		case errors.Is(err, stream.ErrDeadline):
			return false, nil
		default:
			return false, streamError(l.ctx, err)
		}
	}
	return boundary, nil
}

// take reports whether a message is a boundary past the checkpoint.
func (l *log) take(m stream.Message, batches []*change.Batch) (boundary bool, err error) {
	var at *commit
	if m.Keepalive {
		boundary = l.decoder.Pass(m.Sent)
	} else if boundary, err = l.decoder.Decode(m.Data, batches); boundary {
		at = &commit{l.decoder.Reached(), l.decoder.Committed().UnixMicro()}
	}
	if !boundary {
		return false, err
	}
	if err := l.pass(l.decoder.Reached(), at); err != nil {
		return false, err
	}
	if l.done && !l.sound.Swap(true) {
		l.stream.Acknowledge(l.withheld.Load())
	}
	return l.decoder.Reached() > l.from.Value, nil
}

func (l *log) Reached() uint64 { return max(l.decoder.Reached(), l.from.Value) }

func (l *log) Checkpoint() lsn.Offset {
	checkpoint := offset(l.Reached(), l.from.Time)
	if checkpoint.Epoch, checkpoint.Token = l.from.Epoch, l.from.Token; l.last.end > l.from.Value {
		checkpoint.Time, checkpoint.Token = l.decoder.Committed().UTC(), l.last.token()
	}
	return checkpoint
}

func (l *log) Acknowledge(p lsn.Position) {
	if l.withheld.Store(p.Value); l.sound.Load() {
		l.stream.Acknowledge(p.Value)
	}
}

func (l *log) Close() error {
	l.unwatch()
	l.stream.Close()
	return nil
}
