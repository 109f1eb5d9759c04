package postgres_test

import (
	"testing"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/rowtide/rowtide/change"
	"github.com/rowtide/rowtide/source"
	st "github.com/rowtide/rowtide/source/internal/sourcetest"
)

const activeSQL = `SELECT active FROM pg_replication_slots WHERE slot_name = '$name'`

func (f *fixture) evict() error { return f.Source.(source.Evicter).Evict(f.Ctx, f.Memo) }

func TestEvictEndsAReaderThatHasStopped(t *testing.T) {
	f := setUp(t, toasted+"ALTER TABLE t OWNER TO pg_database_owner")
	role, url := f.db.Role(t, "REPLICATION")
	f.exec("ALTER DATABASE $name OWNER TO " + role)
	f.connect(url)
	st.Must(t, f.evict())
	f.choose("t").start()
	st.Must(t, f.evict())

	f.follow().exec(`INSERT INTO t SELECT id, 0, repeat('x', 100000) FROM generate_series(1, 100) id`)
	f.await(`EXISTS (SELECT FROM pg_stat_activity WHERE datname = '$name' AND wait_event ILIKE 'WalSenderWriteData')`)
	_, stranger := f.db.Role(t, "REPLICATION")
	f.connect(stranger)
	st.Classified(t, f.evict(), change.Transient, false)

	f.connect(url)
	st.Must(t, f.evict())
	st.Lines(t, f.query(activeSQL), "f")
	st.Equal(t, len(f.follow().Drain()[0].Rows), 100)
}

func TestEvictSparesAnotherProgram(t *testing.T) {
	f := setUp(t, toasted).choose("t").start()
	config, err := pgconn.ParseConfig(f.db.URL)
	st.Must(t, err)
	config.RuntimeParams["replication"] = "database"
	conn, err := pgconn.ConnectConfig(f.Ctx, config)
	st.Must(t, err)
	defer conn.Close(f.Ctx)
	st.Must(t, pglogrepl.StartReplication(f.Ctx, conn, f.db.Name, 0,
		pglogrepl.StartReplicationOptions{PluginArgs: []string{"proto_version '1'", "publication_names '" + f.db.Name + "'"}}))
	f.await("(" + activeSQL + ")")
	st.Must(t, f.evict())
	st.Lines(t, f.query(activeSQL), "t")
}
