package mysql

import (
	"context"

	"github.com/rowtide/rowtide/change"
	"github.com/rowtide/rowtide/source"
	"github.com/rowtide/rowtide/source/mysql/internal/catalog"
	"github.com/rowtide/rowtide/source/mysql/internal/session"
)

// Identify names the server and the database. Nothing in either server outlasts a failover, so this does not.
func (s *Source) Identify(ctx context.Context) (id string, err error) {
	err = s.pool.With(ctx, func(conn *session.Conn) error {
		server := conn.Server
		if id = "mysql:" + server.ID + "/" + server.Database; server.MariaDB {
			// Most servers without a replica have the ID 1.
			id = "mariadb:" + server.ID + "@" + server.Host + "/" + server.Database
		}
		return nil
	})
	return id, err
}

// Tables describes the tables of the URL's database.
func (s *Source) Tables(ctx context.Context) (found []source.Found, err error) {
	err = s.pool.With(ctx, func(conn *session.Conn) (err error) {
		found, err = catalog.Tables(conn)
		return err
	})
	return found, err
}

// Inspect takes two statements, however many tables there are. It looks only for changes of shape, since the log
// tells of the others.
func (s *Source) Inspect(ctx context.Context, tables []*change.Table) (drifts []source.Drift, err error) {
	if len(tables) == 0 {
		return nil, nil
	}
	var names []string
	for _, t := range tables {
		names = append(names, t.Name)
	}
	err = s.with(ctx, func(conn *session.Conn) error {
		described, err := catalog.Describe(conn, names...)
		if err != nil {
			return err
		}
		for _, t := range tables {
			var d source.Drift
			if d.Reason, d.Fingerprint, err = catalog.Compare(conn, t, described); err != nil {
				return err
			}
			if d.Reason != "" {
				d.Verdict, d.Fingerprint = source.Reshaped, ""
			}
			drifts = append(drifts, d)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return drifts, nil
}

// Include only confirms the table's shape and notes when it was seen, since the log carries every table.
func (s *Source) Include(ctx context.Context, _ string, t *change.Table) (fingerprint string, err error) {
	err = s.with(ctx, func(conn *session.Conn) error {
		end, err := endOfLog(conn)
		if err == nil {
			fingerprint, err = catalog.Match(conn, t)
		}
		if err != nil {
			return err
		}
		shape, err := catalog.Parse(fingerprint)
		if shape.Seen == 0 || shape.Seen > end.Value && !end.GTIDs.Holds(shape.GTIDs) { // the latter is of a log that was reset
			shape.History = end.history(conn)
		}
		fingerprint = shape.Fingerprint()
		return err
	})
	return fingerprint, session.OfTable(t.ID(), err)
}

// Exclude does nothing: what the log carries is for the server's administrator to decide.
func (*Source) Exclude(context.Context, string, *change.Table) error { return nil }
