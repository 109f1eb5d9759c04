package clickhouse

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/ClickHouse/clickhouse-go/v2/lib/proto"

	"github.com/rowtide/rowtide/change"
	"github.com/rowtide/rowtide/internal/suggest"
	"github.com/rowtide/rowtide/sink"
	"github.com/rowtide/rowtide/sink/clickhouse/internal/sqltext"
)

// oldestVersion is the oldest server that the driver supports.
const oldestVersion = "25.8"

// Check lists what stands in the way of writing the tables. A server that cannot be reached is an error.
func (s *Sink) Check(ctx context.Context, _ string, tables []sink.Table) ([]change.Problem, error) {
	srv, err := s.probe(ctx)
	if codeOf(err) == codeReadOnly || err == nil && srv.readOnly {
		return []change.Problem{{
			Message: fmt.Sprintf("the ClickHouse user %q is read-only", s.endpoint.user),
			Fix:     "give the user a settings profile with readonly = 0",
		}}, nil
	}
	if err != nil {
		return nil, err
	}
	if problems := checkVersion(srv.version); problems != nil {
		return problems, nil
	}
	if ctx, err = s.Prefetch(ctx); err != nil {
		return nil, err
	}
	c := s.checker(srv)
	if err := c.cluster(ctx); err != nil {
		return nil, err
	}
	if err := c.database(ctx); err != nil {
		return nil, err
	}
	for _, t := range tables {
		if err := c.table(ctx, t); err != nil {
			return nil, err
		}
	}
	return append(c.problems, c.laterGrants()...), nil
}

func checkVersion(version string) []change.Problem {
	if proto.CheckMinVersion(proto.ParseVersion(oldestVersion+".0"), proto.ParseVersion(version)) {
		return nil
	}
	return []change.Problem{{Message: "ClickHouse " + version + " is too old", Fix: "upgrade it to " + oldestVersion + " or later"}}
}

// checker is one run of Check.
type checker struct {
	*Sink
	srv      *server
	problems []change.Problem
	// claimed maps each destination's name, and each with a tenant, to a source table that has come for it.
	claimed map[string]sink.Table
	// granted remembers the server's answers, most of which hold for all tables.
	granted map[string]bool
	// later holds the privileges that some table lacks for a rebuild.
	later []string
	// viewless is true once it has warned that views cannot be made.
	viewless bool
}

func (s *Sink) checker(srv *server) *checker {
	return &checker{Sink: s, srv: srv, claimed: map[string]sink.Table{}, granted: map[string]bool{}}
}

// cluster refuses shards, each of which would get the tables while one gets all the rows.
func (c *checker) cluster(ctx context.Context) error {
	if !c.srv.topology.selfHosted() {
		return nil
	}
	if c.srv.topology == namedCluster {
		if err := c.require(ctx, "", []string{"CLUSTER"}, "*.*"); err != nil {
			return err
		}
	}
	var shards, local uint64
	name := c.srv.cluster
	err := c.queryRow(ctx, "SELECT uniqExact(shard_num), countIf(is_local) FROM system.clusters WHERE cluster = "+sqltext.String(name), &shards, &local)
	switch {
	case codeOf(err) == codeAccessDenied:
		return c.require(ctx, "", []string{"SELECT"}, "system.clusters")
	case err != nil:
		return c.failure("describe the cluster", err)
	case shards > 1:
		c.problems = append(c.problems, change.Problem{
			Message: fmt.Sprintf("the ClickHouse cluster %q has %d shards, which this sink cannot write to", name, shards),
			Fix:     "name the cluster with `cluster` in the URL, and use a database that is not Replicated",
		})
	case c.srv.topology != namedCluster:
	case shards == 0:
		c.problems = append(c.problems, change.Problem{
			Message: fmt.Sprintf("ClickHouse has no cluster %q", name),
			Fix:     "correct `cluster` in the URL to a name that SHOW CLUSTERS lists",
		})
	case local == 0: // which a server behind NAT can be wrong about
		c.problems = append(c.problems, change.Problem{
			Warning: true,
			Message: fmt.Sprintf("ClickHouse at %s does not find itself in the cluster %q", c.endpoint.addr, name),
			Fix:     "connect to one of the cluster's replicas",
		})
	}
	return nil
}

func (c *checker) database(ctx context.Context) error {
	databaseEngine, err := c.databaseEngine(ctx)
	if err == nil && (databaseEngine == "" || c.srv.topology == namedCluster) {
		err = c.require(ctx, "", []string{"CREATE DATABASE"}, sqltext.Name(c.endpoint.database)+".*")
	}
	if err != nil {
		return err
	}
	engine, _ := c.srv.topology.engine()
	return c.require(ctx, "", []string{"TABLE ENGINE"}, engine)
}

func (c *checker) table(ctx context.Context, t sink.Table) error {
	l, bad := c.layout(t)
	if bad != nil {
		c.problems = append(c.problems, change.Problem{Table: t.ID(), Message: bad.Error()})
		return nil
	}
	l.server = c.srv
	p, err := c.lookUp(ctx, l)
	var (
		adopted adoption
		problem *change.Problem
		rebuild bool
	)
	if err == nil && l.handMade(p.current) {
		adopted, problem, err = c.consider(ctx, l, p.current)
	} else if err == nil {
		problem, rebuild = l.assess(p)
	}
	if _, local := change.Classify(err); local {
		c.problems = append(c.problems, change.Problem{Table: t.ID(), Message: err.Error()})
		return nil
	}
	if err != nil {
		return err
	}
	first, taken := c.claimed[l.name]
	if taken && first.Shared() && t.Shared() {
		first, taken = c.claimed[l.name+"\x00"+t.Tenant]
	}
	if taken {
		c.problems = append(c.problems, change.Problem{
			Table:   t.ID(),
			Message: fmt.Sprintf("%s and %s would both be the ClickHouse table %s", first.ID(), t.ID(), l.table()),
			Fix:     "give " + t.ID() + " another name with `rename`",
		})
		return nil
	}
	// A table that the ownership shuts out takes nothing from the one that it names, wherever that comes in the list.
	if p.current == nil || problem == nil || l.foreign(p.current) == nil {
		c.claimed[l.name], c.claimed[l.name+"\x00"+t.Tenant] = t, t
	}
	if problem == nil && (p.current == nil || rebuild) {
		if problem, err = c.partition(ctx, l); err != nil {
			return err
		}
	}
	for _, problem := range []*change.Problem{cmp.Or(problem, l.sharingWarning(p.current), adopted.warning), l.textualNumbers()} {
		if problem != nil {
			c.problems = append(c.problems, *problem)
		}
	}
	all := sqltext.Name(l.database) + ".*"
	if err := c.require(ctx, t.ID(), l.privileges(), all, l.table()); err != nil {
		return err
	}
	if err := c.viewing(ctx, l); err != nil {
		return err
	}
	if l.rebuilds() {
		if err := c.require(ctx, t.ID(), l.privileges(), all, p.next.table()); err != nil {
			return err
		}
	}
	return c.rebuilding(ctx, l, p)
}

// textualNumbers warns of the numbers that have no exact type in ClickHouse, and so compare as text, unless the user has chosen that.
func (l *layout) textualNumbers() *change.Problem {
	var names, lines []string
	for _, c := range l.Columns {
		numeric := strings.HasPrefix(c.Declared, "numeric") || strings.HasPrefix(c.Declared, "decimal")
		if !numeric || c.Type.Kind != change.Text || l.Types[c.Name]+l.Defaults[c.Name] != "" {
			continue
		}
		typ := "Decimal(38, 9)"
		if c.Type.Array {
			typ = "Array(" + typ + ")"
		}
		names, lines = append(names, strconv.Quote(c.Name)), append(lines, fmt.Sprintf("%q: %q", c.Name, typ))
	}
	if names == nil {
		return nil
	}
	return &change.Problem{
		Table: l.ID(), Warning: true,
		Message: fmt.Sprintf("%s has numbers that are stored as a String, so that 998.75 sorts above 1248.75: %s", l.ID(), strings.Join(names, ", ")),
		Fix:     "set `types: {" + strings.Join(lines, ", ") + "}` " + suggest.ForTable + ", or String to end this warning",
	}
}

// partition has the server work out the expression's type, which finds unknown functions and wrong arguments.
func (c *checker) partition(ctx context.Context, l *layout) (*change.Problem, error) {
	if l.partition == "" {
		return nil, nil
	}
	var inputs []string
	for _, col := range l.columns {
		if slices.Contains(l.placing, col.name) {
			inputs = append(inputs, fmt.Sprintf("materialize(defaultValueOfTypeName(%s)) AS %s", sqltext.String(col.typ), sqltext.Name(col.name)))
		}
	}
	sql := fmt.Sprintf("DESCRIBE (SELECT %s FROM (SELECT %s))", l.partition, strings.Join(inputs, ", "))
	err := c.exec(ctx, queryTimeout, sql)
	if err == nil {
		return nil, nil
	}
	failure := c.tableFailure(ctx, l, "check `partition_by`", err)
	if _, local := change.Classify(failure); !local {
		return nil, failure
	}
	return &change.Problem{
		Table:   l.ID(),
		Message: fmt.Sprintf("ClickHouse refuses `partition_by` with %v, saying %q", refusal(codeOf(err)), serverMessage(err)),
		Fix:     "correct the expression",
	}, nil
}
