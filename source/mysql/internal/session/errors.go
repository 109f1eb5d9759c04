package session

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/rowtide/rowtide/change"
)

// Error numbers that callers act on.
var (
	Syntax     = []uint16{1064}
	Missing    = []uint16{1049, 1054, 1146, 1176}
	Denied     = []uint16{1044, 1045, 1142, 1143, 1227, 1401} // the last is from XA RECOVER
	NoDefault  = []uint16{1364, 3774}
	Unreadable = []uint16{1236}
)

var (
	rateLimits = []uint16{1040, 1203, 1226}
	// farewells come just before the server hangs up.
	farewells = []uint16{1053, 1152, 1158, 1159, 1160, 1161, 1184, 1927, 3032, 3169, 4031, 4052}
	// contention comes from what others do to one table.
	contention = []uint16{1205, 1213, 1317, 1412, 1969, 3024}
	transients = slices.Concat(farewells, contention, Unreadable, []uint16{1021, 1037, 1041, 1047, 1135, 1461, 1637})
	// locals come from the table that a statement names, not from the server as a whole.
	locals = slices.Concat(contention, []uint16{1030, 1034, 1038, 1142, 1143, 1194, 1267, 1525, 1712, 1812, 1814, 1877, 1932})
	// quotable messages name objects and settings. Any other may quote a row or a key.
	quotable = slices.Concat(rateLimits, transients, Missing, Denied,
		[]uint16{1038, 1129, 1130, 1193, 1251, 1381, 1698, 1812, 1814, 1820, 1862, 1932, 3118, 3159, 4151})
)

const (
	grantFix = "`rowtide check` lists the privileges to grant"
	loginFix = "check the user and password in the source URL, and whether the account requires TLS or a certificate"
	clashFix = "give each reader of this server its own server_id in the source URL"
)

var fixes = map[uint16]string{
	1038: "raise sort_buffer_size, or give the table a key of whole, ascending columns",
	1040: "raise max_connections if this lasts",
	1044: "check the database name in the source URL, and grant the user SELECT on it",
	1045: loginFix,
	1049: "check the database name in the source URL",
	1129: "have an administrator flush the server's host cache",
	1130: "create the user for this host",
	1142: grantFix,
	1143: grantFix,
	1203: "raise max_user_connections if this lasts",
	1226: "raise the account's limit with ALTER USER if this lasts",
	1227: grantFix,
	1381: "start the server with log_bin",
	1401: grantFix,
	1698: loginFix,
	3159: "set tls=require or tls=verify-full in the source URL",
	4052: clashFix,
}

type serverError struct {
	code    uint16
	message string
}

func parseError(packet []byte) *serverError {
	if len(packet) < 3 {
		return &serverError{}
	}
	const stateLength = len("#HY000")
	message := packet[3:]
	if len(message) >= stateLength && message[0] == '#' {
		message = message[stateLength:]
	}
	return &serverError{binary.LittleEndian.Uint16(packet[1:]), strings.ToValidUTF8(string(message), "?")}
}

func (e *serverError) Error() string {
	text := fmt.Sprintf("the server refused a statement (error %d)", e.code)
	if slices.Contains(quotable, e.code) {
		text = fmt.Sprintf("%s (error %d)", e.message, e.code)
	}
	switch {
	case fixes[e.code] != "":
		return text + ": " + fixes[e.code]
	case Displaced(e):
		return text + ": " + clashFix
	case e.class() == change.Permanent:
		return fmt.Sprintf("%s: `perror %d` explains it", text, e.code)
	}
	return text
}

func (e *serverError) class() change.Class {
	switch {
	case slices.Contains(rateLimits, e.code):
		return change.RateLimit
	case slices.Contains(transients, e.code):
		return change.Transient
	}
	return change.Permanent
}

func (e *serverError) classified() error    { return &change.Error{Class: e.class(), Err: e} }
func (e *serverError) endsConnection() bool { return slices.Contains(farewells, e.code) }

// Is reports whether the server answered with one of the given error numbers.
func Is(err error, codes []uint16) bool {
	e, ok := errors.AsType[*serverError](err)
	return ok && slices.Contains(codes, e.code)
}

// Displaced reports whether MySQL ended a dump for another with the same replica ID. The number is that of a log
// which cannot be read.
func Displaced(err error) bool {
	e, ok := errors.AsType[*serverError](err)
	return ok && Is(e, Unreadable) && strings.Contains(e.message, "same server_uuid")
}

// OfTable marks an error as local, if it is of a kind that one table can cause.
func OfTable(id string, err error) error {
	if Is(err, Missing) {
		return change.TableErrorf("%s: %w: it, its key or one of its columns was dropped or renamed", id, change.ErrTableChanged)
	}
	if !Is(err, locals) {
		return err
	}
	class, _ := change.Classify(err)
	return &change.Error{Class: class, Local: true, Err: fmt.Errorf("%s: %w", id, err)}
}

// Transientf returns an error that a retry may mend.
func Transientf(format string, args ...any) error {
	return &change.Error{Class: change.Transient, Err: fmt.Errorf(format, args...)}
}

func lost(err error) error { return Transientf("lost the connection to the source: %w", err) }
