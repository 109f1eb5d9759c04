// Package postgres reads PostgreSQL 14 to 18: tables by COPY, and the log by pgoutput.
package postgres

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/jackc/pglogrepl"

	"github.com/rowtide/rowtide/lsn"
	"github.com/rowtide/rowtide/source"
	"github.com/rowtide/rowtide/source/postgres/internal/session"
)

// Config names a database, and the slot and publication to use in it. Those that do not exist are made.
type Config struct {
	URL         string
	Slot        string
	Publication string
	// LoadFrom, if set, is the URL of a physical standby, from which loads and comparisons read.
	LoadFrom string
	// CatchUpAfter is how many bytes the log must be behind to be read by queries. It is 16 MiB if 0, and never if negative.
	CatchUpAfter int64
}

// Source is a PostgreSQL database. It implements source.Source.
type Source struct {
	slot, publication string

	config *session.Config
	pool   *session.Pool
	// standby is nil unless there is one to load from. It must have replayed the log up to fenced, the highest fence so far.
	standby *session.Pool
	fenced  atomic.Pointer[fenceOn]
	// followed is the primary of the last memo that was made or validated.
	followed atomic.Pointer[session.Primary]
	joins    joins
	catchUp  catchUp
	version  atomic.Pointer[catalogVersion]
	// life ends at Close, and takes any open log with it.
	life context.Context
	end  context.CancelFunc
}

var (
	_ source.Source           = (*Source)(nil)
	_ source.CatalogVersioner = (*Source)(nil)
	_ source.WriteProtector   = (*Source)(nil)
	_ source.Adapter          = (*Source)(nil)
	_ source.PageSplitter     = (*Source)(nil)
	_ source.Snapshotter      = (*Source)(nil)
)

// maxName is the length in bytes beyond which the server silently cuts a name.
const maxName = 63

var (
	slotName = regexp.MustCompile(`^[a-z0-9_]{1,63}$`)
	lsnText  = regexp.MustCompile(`^[0-9A-Fa-f]{1,8}/[0-9A-Fa-f]{1,8}$`)
)

// New returns a source. It connects only when it is used.
func New(c Config) (*Source, error) {
	config, err := session.Parse(c.URL)
	if err != nil {
		return nil, err
	}
	if !slotName.MatchString(c.Slot) {
		return nil, fmt.Errorf("slot name %q is not valid: use 1 to %d lower-case letters, digits and underscores", c.Slot, maxName)
	}
	if p := c.Publication; p == "" || len(p) > maxName || !utf8.ValidString(p) || strings.ContainsFunc(p, unicode.IsControl) {
		return nil, fmt.Errorf("publication name %q is not valid: use 1 to %d bytes of printable text", p, maxName)
	}
	s := &Source{slot: c.Slot, publication: c.Publication, config: config, pool: session.NewPool(config)}
	if c.LoadFrom != "" {
		standby, err := session.Parse(c.LoadFrom)
		if err != nil {
			return nil, fmt.Errorf("load_from: %w", err)
		}
		standby.AnyServer = true
		s.standby = session.NewPool(standby)
	}
	s.joins.count.Store(1)
	s.catchUp.after = cmp.Or(c.CatchUpAfter, defaultCatchUpAfter)
	s.life, s.end = context.WithCancel(context.Background())
	return s, nil
}

// Database returns the name of the database that a URL means.
func Database(url string) (string, error) {
	config, err := session.Parse(url)
	if err != nil {
		return "", err
	}
	return config.Database(), nil
}

// Close ends every connection.
func (s *Source) Close() error {
	s.end()
	s.pool.Close()
	if s.standby != nil {
		s.standby.Close()
	}
	return nil
}

// ParsePosition reads an LSN such as 0/16B3748.
func (*Source) ParsePosition(text string) (lsn.Position, error) {
	value, err := pglogrepl.ParseLSN(text)
	if err != nil || !lsnText.MatchString(text) {
		return lsn.Position{}, fmt.Errorf("%q is not a PostgreSQL position: write an LSN such as 0/16B3748", text)
	}
	return position(uint64(value)), nil
}

// position is called for every transaction of the log. With one row in each, fmt would take a tenth of rowtide's time.
func position(value uint64) lsn.Position {
	var buf [len("FFFFFFFF/FFFFFFFF")]byte
	text := strconv.AppendUint(append(strconv.AppendUint(buf[:0], value>>32, 16), '/'), value&math.MaxUint32, 16)
	for i, digit := range text {
		if digit >= 'a' {
			text[i] = digit - 'a' + 'A'
		}
	}
	return lsn.Position{Value: value, Text: string(text)}
}

func offset(value uint64, at time.Time) lsn.Offset {
	return lsn.Offset{Position: position(value), Time: at.UTC()}
}
