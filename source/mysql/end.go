package mysql

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/rowtide/rowtide/lsn"
	"github.com/rowtide/rowtide/source/mysql/internal/binlog"
	"github.com/rowtide/rowtide/source/mysql/internal/catalog"
	"github.com/rowtide/rowtide/source/mysql/internal/gtid"
	"github.com/rowtide/rowtide/source/mysql/internal/session"
)

// clockSQL gives the time, and the GTIDs if every transaction gets one.
const clockSQL = `SELECT UTC_TIMESTAMP(6) /*!80000 , IF(@@GLOBAL.gtid_mode = 'ON', @@GLOBAL.gtid_executed, '-') */ /*M! , @@GLOBAL.gtid_binlog_pos */`

// logEnd is where the log ended just after a time. Its GTIDs were read at that time, so they can lack the last few.
type logEnd struct {
	binlog.Place
	time time.Time
}

func (e *logEnd) offset() lsn.Offset { return lsn.Offset{Position: e.Position(), Time: e.time} }

// history is that of a shape which reflects every statement before the end.
func (e *logEnd) history(conn *session.Conn) catalog.History {
	if e.GTIDs == nil || conn.Server.MariaDB {
		return catalog.History{Seen: e.Value}
	}
	return catalog.History{Seen: e.Value, GTIDs: e.GTIDs.String()}
}

// endOfLog takes two statements.
func endOfLog(conn *session.Conn) (end logEnd, err error) {
	clock, err := conn.Row(clockSQL)
	if err != nil {
		return end, err
	}
	status, err := logStatus(conn)
	if err != nil {
		return end, err
	}
	if len(status) == 0 {
		return end, errors.New("the server keeps no binary log: start it with log_bin")
	}
	if end.Place, err = placeAt(status[0][0], status[0][1]); err != nil {
		return end, err
	}
	end.Server, end.GTIDs = conn.Server.ID, gtid.Parse(clock[len(clock)-1])
	end.time, err = time.Parse(time.DateTime, clock[0])
	return end, err
}

// logStatus returns the file, its size, and the databases that are and are not logged. It has no row if none is.
func logStatus(conn *session.Conn) ([][]string, error) {
	first, second := "SHOW BINARY LOG STATUS", "SHOW MASTER STATUS"
	if conn.Server.MariaDB || strings.HasPrefix(conn.Server.Version, "8.0.") {
		first, second = second, first
	}
	rows, err := conn.Rows(first)
	if session.Is(err, session.Syntax) {
		return conn.Rows(second)
	}
	return rows, err
}

func placeAt(file, offset string) (binlog.Place, error) {
	n, err := strconv.ParseUint(offset, 10, 64)
	place, ok := binlog.At(file, n)
	if err != nil || !ok {
		return place, fmt.Errorf("the binary log stands at %s:%s, which rowtide cannot order: it needs files that are numbered below 16777216, and so no binlog_storage_engine", file, offset)
	}
	return place, nil
}

// files lists the start of each file of the log, oldest first.
func files(conn *session.Conn) (starts []binlog.Place, err error) {
	rows, err := conn.Rows("SHOW BINARY LOGS")
	for _, row := range rows {
		start, err := placeAt(row[0], strconv.Itoa(binlog.FileStart))
		if err != nil {
			return nil, err
		}
		start.Server = conn.Server.ID
		starts = append(starts, start)
	}
	return starts, err
}

// purged returns the transactions before the first file of the log, or nil if some may have had no GTID.
func purged(conn *session.Conn, first binlog.Place) (*gtid.Set, error) {
	sql := `SELECT IF(@@GLOBAL.gtid_mode = 'ON', @@GLOBAL.gtid_purged, '-')`
	if conn.Server.MariaDB {
		sql = fmt.Sprintf("SELECT IFNULL(BINLOG_GTID_POS(%s, %d), '-')", session.Literal("utf8mb4", first.File), binlog.FileStart)
	}
	row, err := conn.Row(sql)
	if err != nil {
		return nil, err
	}
	return gtid.Parse(row[0]), nil
}

// Mark returns the end of the log. A log gets there unaided, since the server sends every event.
func (s *Source) Mark(ctx context.Context) (at lsn.Offset, err error) {
	err = s.with(ctx, func(conn *session.Conn) error {
		end, err := endOfLog(conn)
		if err == nil {
			at = end.offset()
		}
		return err
	})
	return at, err
}
