package session

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
)

// refusalLasts is how long the pool makes do with what it has after the server refused it another connection.
const refusalLasts = 30 * time.Second

var errClosed = errors.New("the source is closed")

// Pool opens connections as they are needed, and shares those it has when the server allows no more.
type Pool struct {
	config *Config

	mu      sync.Mutex
	idle    []*pgx.Conn
	busy    int // lent out
	opening bool
	refused time.Time
	closed  bool
	changed chan struct{} // closed and replaced whenever a waiter should look again
}

// NewPool returns a pool with no connections.
func NewPool(config *Config) *Pool { return &Pool{config: config, changed: make(chan struct{})} }

// With lends f a connection and classifies its error. Calls must not nest: there may be only one connection.
func (p *Pool) With(ctx context.Context, f func(*pgx.Conn) error) error {
	conn, err := p.acquire(ctx)
	if err != nil {
		return err
	}
	defer p.release(conn)
	err = f(conn)
	if conn.PgConn().TxStatus() != 'I' && !conn.IsClosed() {
		_, _ = conn.Exec(ctx, "ROLLBACK") // if this fails, release closes the connection
	}
	return Classify(ctx, err)
}

// Row runs a query that returns one row.
func (p *Pool) Row(ctx context.Context, sql string, args []any, into ...any) error {
	return p.With(ctx, func(conn *pgx.Conn) error { return conn.QueryRow(ctx, sql, args...).Scan(into...) })
}

// Exec runs statements.
func (p *Pool) Exec(ctx context.Context, sql string, args ...any) error {
	return p.With(ctx, func(conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, sql, args...)
		return err
	})
}

// acquire opens one connection at a time, so that a refusal is never caused by another attempt of its own.
func (p *Pool) acquire(ctx context.Context) (*pgx.Conn, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for ctx.Err() == nil {
		switch {
		case p.closed:
			return nil, errClosed
		case len(p.idle) > 0:
			conn := p.idle[len(p.idle)-1]
			p.idle = p.idle[:len(p.idle)-1]
			if !p.config.Note(PrimaryOf(conn.PgConn())) {
				Close(conn.PgConn()) // another server has taken over since
				continue
			}
			p.busy++
			return conn, nil
		case p.opening || p.busy > 0 && time.Since(p.refused) < refusalLasts:
			p.wait(ctx)
		default:
			conn, err := p.open(ctx)
			if Code(err) != tooManyConnections || p.busy+len(p.idle) == 0 {
				return conn, err
			}
			p.refused = time.Now()
		}
	}
	return nil, ctx.Err()
}

// wait gives up the lock until something changes.
func (p *Pool) wait(ctx context.Context) {
	changed := p.changed
	p.mu.Unlock()
	defer p.mu.Lock()
	select {
	case <-changed:
	case <-ctx.Done():
	}
}

// open gives up the lock while it connects.
func (p *Pool) open(ctx context.Context) (*pgx.Conn, error) {
	p.opening = true
	p.mu.Unlock()
	conn, err := p.config.connect(ctx)
	p.mu.Lock()
	p.opening = false
	if err == nil {
		p.busy++
	}
	p.wake()
	return conn, err
}

func (p *Pool) wake() {
	close(p.changed)
	p.changed = make(chan struct{})
}

func (p *Pool) release(conn *pgx.Conn) {
	broken := conn.IsClosed() || conn.PgConn().IsBusy() || conn.PgConn().TxStatus() != 'I'
	if broken {
		Close(conn.PgConn())
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.busy--
	if !broken {
		p.idle = append(p.idle, conn)
	}
	// What broke one has often broken all, and each would cost its next user a retry.
	if broken || p.closed {
		p.closeIdle()
	}
	p.wake()
}

func (p *Pool) closeIdle() {
	for _, conn := range p.idle {
		Close(conn.PgConn())
	}
	p.idle = nil
}

// Close ends the idle connections, and each other one when it comes back.
func (p *Pool) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	p.closeIdle()
	p.wake()
}
