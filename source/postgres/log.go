package postgres

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/rowtide/rowtide/change"
	"github.com/rowtide/rowtide/lsn"
	"github.com/rowtide/rowtide/source"
	"github.com/rowtide/rowtide/source/postgres/internal/decode"
	"github.com/rowtide/rowtide/source/postgres/internal/session"
	"github.com/rowtide/rowtide/source/postgres/internal/stream"
)

// Status validates the server, the slot and the publication, in one query.
func (s *Source) Status(ctx context.Context, memoText string, checkpoint func() lsn.Position) (source.Status, error) {
	m, err := readMemo(memoText)
	if err != nil {
		return source.Status{}, err
	}
	v, err := s.survey(ctx, s.slot, s.publication)
	if err != nil {
		return source.Status{}, err
	}
	if err := v.intact(m); err != nil {
		return source.Status{}, err
	}
	from := checkpoint().Value
	if from > v.Flushed {
		// The checkpoint is newer than the answer, so the log may have grown in between.
		later, err := s.survey(ctx, s.slot, s.publication)
		if err != nil {
			return source.Status{}, err
		}
		v.Flushed = later.Flushed
	}
	status := source.Status{End: offset(v.End, v.Time)}
	if v.Slot.Restart != 0 {
		status.Retained = max(0, int64(v.End-v.Slot.Restart))
	}
	return status, v.holds(from)
}

// Follow streams the log by version 1 of pgoutput's protocol, which sends only what has committed.
func (s *Source) Follow(ctx context.Context, memoText string, from lsn.Offset, tables []source.Followed) (source.Log, error) {
	validate := func() error {
		_, err := s.Status(ctx, memoText, func() lsn.Position { return from.Position })
		return err
	}
	if err := validate(); err != nil {
		return nil, err
	}
	m, _ := readMemo(memoText) // it was just validated
	st, err := s.openStream(ctx, m, from.Value)
	if err != nil {
		return nil, err
	}
	// Only now that we hold the slot can nobody else move it.
	if err := validate(); err != nil {
		st.Close()
		return nil, err
	}
	return &log{ctx: ctx, stream: st, decoder: decode.NewLog(from, tables), epoch: from.Epoch, unwatch: context.AfterFunc(s.life, st.Close)}, nil
}

func (s *Source) openStream(ctx context.Context, m memo, from uint64) (*stream.Stream, error) {
	conn, err := s.config.Replication(ctx, stream.Pace)
	if err != nil {
		return nil, err
	}
	system, err := pglogrepl.IdentifySystem(ctx, conn)
	if err == nil && (system.SystemID != m.System || system.Timeline != m.Timeline) {
		err = session.Transientf("the replication connection reached another server than the others did")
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
	epoch   uint16
	unwatch func() bool
}

func (l *log) Next(batches []*change.Batch, room *change.Room, deadline time.Time) (boundary bool, err error) {
	for !boundary && !room.Full() {
		m, err := l.stream.Receive(deadline)
		switch {
		case err == nil && m.Keepalive:
			boundary = l.decoder.Pass(m.Sent)
		case err == nil:
			if boundary, err = l.decoder.Decode(m.Data, batches); err != nil {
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

func (l *log) Reached() uint64 { return l.decoder.Reached() }

func (l *log) Checkpoint() lsn.Offset {
	checkpoint := offset(l.decoder.Reached(), l.decoder.Committed())
	checkpoint.Epoch = l.epoch
	return checkpoint
}

func (l *log) Acknowledge(p lsn.Position) { l.stream.Acknowledge(p.Value) }

func (l *log) Close() error {
	l.unwatch()
	l.stream.Close()
	return nil
}
