package mysql

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/rowtide/rowtide/change"
	"github.com/rowtide/rowtide/lsn"
	"github.com/rowtide/rowtide/source/mysql/internal/binlog"
	"github.com/rowtide/rowtide/source/mysql/internal/session"
)

// A memo is the ID of the server whose log is followed, and then the Unix times of recent failovers, with spaces
// between them.

// Each failover takes one of the pipeline's epochs, so an address that keeps moving is made to wait.
const failoversPerHour = 6

func serverOf(memo string) string {
	id, _, _ := strings.Cut(memo, " ")
	return id
}

// nextMemo records a failover to a server, unless there have been too many.
func nextMemo(memo, server string, now time.Time) (string, error) {
	fields := []string{server}
	for _, field := range strings.Split(memo, " ")[1:] {
		if seconds, _ := strconv.ParseInt(field, 10, 64); now.Sub(time.Unix(seconds, 0)) < time.Hour {
			fields = append(fields, field)
		}
	}
	if len(fields) > failoversPerHour {
		return "", session.Transientf("the source URL has moved between servers %d times within an hour, and is not followed again until that hour is over: point it at one server", failoversPerHour)
	}
	return strings.Join(append(fields, strconv.FormatInt(now.Unix(), 10)), " "), nil
}

// pin makes a memo's server the only one that answers the methods which are given no memo.
func (s *Source) pin(memo string) {
	if id := serverOf(memo); id != "" {
		s.server.Store(&id)
	}
}

// with lends f a connection to the server whose log is followed. One address can stand for several servers, and
// another's positions mean nothing here, and its rows may be older than the fence. Status tells if it is there to stay.
func (s *Source) with(ctx context.Context, f func(*session.Conn) error) error {
	if id := s.server.Load(); id != nil {
		return s.on(ctx, *id, f)
	}
	return s.pool.With(ctx, f)
}

// on lends f a connection to a certain server.
func (s *Source) on(ctx context.Context, id string, f func(*session.Conn) error) error {
	return s.pool.With(ctx, func(conn *session.Conn) error {
		if conn.Server.ID != id {
			conn.Discard()
			return session.Transientf("the source URL leads to server %s as well as to %s: unless it has just failed over, point it at one server", conn.Server.ID, id)
		}
		return f(conn)
	})
}

func elsewhere(conn *session.Conn, followed string) string {
	return fmt.Sprintf("the source URL leads to server %s, and the pipeline followed the log of server %s", conn.Server.ID, followed)
}

// sameServer compares a connection with a memo. With no checkpoint, it leaves it to Rejoin to find that one has no GTIDs.
func sameServer(conn *session.Conn, memo string, checkpoint func() lsn.Position) error {
	followed := serverOf(memo)
	if followed == "" || followed == conn.Server.ID {
		return nil
	}
	conn.Discard()
	if conn.Server.MariaDB {
		return binlog.Lostf("%s; a failover of MariaDB is not followed", elsewhere(conn, followed))
	}
	if checkpoint != nil {
		// The empty set shows no kinship, since every server has it.
		if p, err := binlog.PlaceOf(checkpoint()); err != nil || p.GTIDs == nil || p.GTIDs.String() == "" {
			return binlog.Lostf("%s, without GTIDs; to go on after a failover, set gtid_mode to ON on every server", elsewhere(conn, followed))
		}
	}
	return fmt.Errorf("%w: %s", change.ErrFailedOver, elsewhere(conn, followed))
}
