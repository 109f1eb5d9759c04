package mysql

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rowtide/rowtide/change"
	"github.com/rowtide/rowtide/source/mysql/internal/binlog"
	"github.com/rowtide/rowtide/source/mysql/internal/catalog"
	"github.com/rowtide/rowtide/source/mysql/internal/session"
)

const variablesSQL = `SHOW GLOBAL VARIABLES WHERE Variable_name IN ('log_bin', 'binlog_format', 'binlog_row_image', 'binlog_row_metadata',
	'binlog_row_value_options', 'binlog_storage_engine', 'binlog_expire_logs_seconds', 'sync_binlog', 'gtid_mode', 'server_id',
	'log_replica_updates', 'log_slave_updates', 'read_only')`

// checker gathers problems. Its first error that is no finding ends its statements.
type checker struct {
	conn     *session.Conn
	account  string
	settings map[string]string
	problems []change.Problem
	err      error
}

// Check tries each privilege out, since roles and proxies make grants hard to read.
func (s *Source) Check(ctx context.Context, memo string, tables []*change.Table) ([]change.Problem, error) {
	var c checker
	var lost error
	s.pin(memo)
	err := s.pool.With(ctx, func(conn *session.Conn) error {
		c.conn, lost = conn, sameServer(conn, memo, nil)
		rows, err := conn.Rows(variablesSQL)
		if err != nil {
			return err
		}
		user, err := conn.Row("SELECT CURRENT_USER()")
		if err != nil {
			return err
		}
		at := max(0, strings.LastIndexByte(user[0], '@'))
		c.account, c.settings = session.Name(user[0][:at])+"@"+session.Name(strings.TrimPrefix(user[0][at:], "@")), variables(rows)
		if !c.version() {
			return nil
		}
		c.server(s.replicaID)
		c.tables(tables)
		c.log()
		return c.err
	})
	return c.problems, cmp.Or(err, lost)
}

func (c *checker) add(p change.Problem) { c.problems = append(c.problems, p) }

func (c *checker) version() bool {
	var major, minor int
	_, _ = fmt.Sscanf(c.conn.Server.Version, "%d.%d", &major, &minor) // zeros are too old
	if !c.conn.Server.MariaDB && major >= 8 || major*100+minor >= 1011 {
		return true
	}
	c.add(change.Problem{Message: "the server's version is " + c.conn.Server.Version, Fix: "upgrade to MySQL 8.0 or MariaDB 10.11, or later"})
	return false
}

// set returns a problem that a setting mends.
func (c *checker) set(name, value, message string) change.Problem {
	p := change.Problem{Message: message, SQL: fmt.Sprintf("SET PERSIST %s = %s;", name, value)}
	if c.conn.Server.MariaDB {
		p.Fix, p.SQL = "set it in the server's option file too", fmt.Sprintf("SET GLOBAL %s = %s;", name, value)
	}
	return p
}

func (c *checker) server(replicaID uint32) {
	if c.settings["log_bin"] != "ON" {
		c.add(change.Problem{Message: "the server keeps no binary log", Fix: "put log_bin and a server_id in its option file, and restart it"})
	}
	for _, need := range [][2]string{
		{"binlog_format", "ROW"}, {"binlog_row_image", "FULL"}, {"binlog_row_metadata", "FULL"}, {"binlog_row_value_options", ""},
	} {
		name, want := need[0], need[1]
		if have := c.settings[name]; have != want {
			p := c.set(name, "'"+want+"'", fmt.Sprintf("%s is '%s', and must be '%s'", name, have, want))
			if name != "binlog_row_metadata" {
				p.Fix = strings.TrimPrefix(p.Fix+", and ", ", and ") + "have the application reconnect afterwards"
			}
			c.add(p)
		}
	}
	if c.settings["binlog_storage_engine"] != "" {
		c.add(change.Problem{Message: "the binary log is kept in InnoDB, where it has no positions", Fix: "restart the server without binlog_storage_engine"})
	}
	if c.settings["server_id"] == strconv.FormatUint(uint64(replicaID), 10) {
		c.add(change.Problem{Message: "rowtide's server_id is the server's own", Fix: "set another server_id in the source URL"})
	}
	if cmp.Or(c.settings["log_replica_updates"], c.settings["log_slave_updates"]) == "OFF" && c.isReplica() {
		c.add(change.Problem{
			Message: "the server is a replica or is read-only, and does not log what it applies",
			Fix:     "read from the primary, or restart it with log_slave_updates",
		})
	}
	warn := func(p change.Problem) {
		p.Warning = true
		c.add(p)
	}
	if c.settings["sync_binlog"] != "1" {
		warn(c.set("sync_binlog", "1", "sync_binlog is not 1, so a crash of the server's machine can lose the end of the log, which takes a resync"))
	}
	if seconds, _ := strconv.Atoi(c.settings["binlog_expire_logs_seconds"]); seconds > 0 && seconds < 24*60*60 {
		warn(c.set("binlog_expire_logs_seconds", "604800",
			fmt.Sprintf("binary logs expire after %v, so a pipeline that is stopped for longer needs a resync", time.Duration(seconds)*time.Second)))
	}
}

// isReplica goes by read_only if the user may not see the state of replication.
func (c *checker) isReplica() bool {
	rows, err := channels(c.conn)
	if session.Is(err, session.Denied) || session.Is(err, session.Syntax) {
		return c.settings["read_only"] != "OFF"
	}
	c.err = cmp.Or(c.err, err)
	return len(rows) > 0
}

// channels has a row for each source that the server replicates from.
func channels(conn *session.Conn) ([][]string, error) {
	if conn.Server.MariaDB {
		return conn.Rows("SHOW ALL REPLICAS STATUS")
	}
	rows, err := conn.Rows("SHOW REPLICA STATUS")
	if session.Is(err, session.Syntax) { // before 8.0.22
		return conn.Rows("SHOW SLAVE STATUS")
	}
	return rows, err
}

// granted runs f, and reports a privilege that it lacked.
func (c *checker) granted(privilege, purpose string, f func() error) {
	if c.err != nil {
		return
	}
	if c.err = f(); session.Is(c.err, session.Denied) {
		c.err = nil
		c.add(change.Problem{
			Message: fmt.Sprintf("the user lacks %s, which %s", privilege, purpose),
			SQL:     fmt.Sprintf("GRANT %s ON *.* TO %s;", privilege, c.account),
		})
	}
}

// log comes last, since a dump uses the connection up.
func (c *checker) log() {
	if c.settings["log_bin"] != "ON" {
		return
	}
	file := ""
	c.granted("REPLICATION CLIENT", "shows where the log ends", func() error {
		status, err := logStatus(c.conn)
		if len(status) > 0 {
			file = status[0][0]
			c.filters(status[0][2], status[0][3])
		}
		return err
	})
	if !c.conn.Server.MariaDB && c.settings["gtid_mode"] != "ON" {
		c.granted("PROCESS", "shows a load the commits to wait for when gtid_mode is not ON", func() error { return seesAllSessions(c.conn) })
	}
	c.granted("XA_RECOVER_ADMIN", "shows a load the XA transactions to wait for", func() error {
		_, err := preparedTransactions(c.conn)
		return err
	})
	c.granted("REPLICATION SLAVE", "lets it read the log", func() error {
		dump, err := c.conn.Dump(file, binlog.FileStart, 0)
		if err == nil {
			_, _, err = dump.Piece(time.Time{})
		}
		if session.Is(err, session.Unreadable) || errors.Is(err, session.ErrEndOfLog) {
			return nil // the file was purged meanwhile
		}
		return err
	})
}

func (c *checker) filters(only, except string) {
	database := c.conn.Server.Database
	lists := func(names string) bool { return strings.Contains(","+names+",", ","+database+",") }
	switch {
	case only != "" && !lists(only), only == "" && lists(except):
		c.add(change.Problem{Message: "the server does not log database " + database, Fix: "change binlog_do_db or binlog_ignore_db, and restart it"})
	case only != "" || except != "":
		c.add(change.Problem{
			Warning: true, Message: "the server filters its log, so it may leave out a TRUNCATE or other DDL that is run from another default database",
			Fix: "run DDL after USE " + session.Name(database),
		})
	}
}

// tablesAtOnce is how many tables one statement tries.
const tablesAtOnce = 50

func (c *checker) tables(tables []*change.Table) {
	for _, t := range tables {
		shape, err := catalog.ShapeOf(t)
		if err != nil {
			c.add(change.Problem{Table: t.ID(), Message: err.Error()})
			continue
		}
		for _, column := range t.Columns {
			if obstacle := shape.Column(column.Name).Obstacle(); obstacle != "" {
				c.add(change.Problem{Table: t.ID(), Message: obstacle, Fix: "change the column, or leave it out with exclude_columns"})
			}
		}
	}
	for some := range slices.Chunk(tables, tablesAtOnce) {
		if c.selects(some) == nil {
			continue
		}
		for _, t := range some {
			if session.Is(c.selects([]*change.Table{t}), session.Denied) {
				c.add(change.Problem{
					Table: t.ID(), Message: "the user may not read every column of " + t.ID(),
					SQL: fmt.Sprintf("GRANT SELECT ON %s TO %s;", session.Name(t.Schema, t.Name), c.account),
				})
			}
		}
	}
}

// selects asks for every column, since the catalog hides those that the user may not read, and the log does not.
// Any other fault of a table is left for its load to report.
func (c *checker) selects(tables []*change.Table) error {
	if c.err != nil {
		return nil
	}
	var parts []string
	for _, t := range tables {
		parts = append(parts, "SELECT 1 FROM (SELECT * FROM "+session.Name(t.Schema, t.Name)+" LIMIT 0) t")
	}
	_, err := c.conn.Rows(strings.Join(parts, " UNION ALL "))
	if _, local := change.Classify(session.OfTable("", err)); !local {
		c.err = err
	}
	return err
}
