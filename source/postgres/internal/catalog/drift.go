package catalog

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/rowtide/rowtide/change"
	"github.com/rowtide/rowtide/source"
)

// Pair is a table as it was saved and as it is now.
type Pair struct {
	Saved *change.Table
	Was   *Shape
	// Now is nil if the table is gone.
	Now *Table
}

// Match finds saved tables in the catalog. It goes by OID, as the log and the publication do.
func Match(ctx context.Context, conn *pgx.Conn, publication string, tables []*change.Table) ([]Pair, error) {
	pairs, oids := make([]Pair, len(tables)), make([]uint32, len(tables))
	for i, t := range tables {
		was, err := ShapeOf(t)
		if err != nil {
			was = &Shape{} // no table has its OID, so it counts as gone
		}
		pairs[i], oids[i] = Pair{Saved: t, Was: was}, was.OID
	}
	now, err := ByOID(ctx, conn, publication, oids)
	for i, oid := range oids {
		pairs[i].Now = now[oid]
	}
	return pairs, err
}

// Err returns change.ErrTableChanged if the table is reshaped.
func (p Pair) Err() error {
	if reason := p.reshaped(); reason != "" {
		return change.TableErrorf("%s: %w: %s", p.Saved.ID(), change.ErrTableChanged, reason)
	}
	return nil
}

// Fingerprint returns that of the table now. It must not be reshaped.
func (p Pair) Fingerprint() string {
	key, _ := p.key()
	return p.Now.shape(key).Fingerprint()
}

// Inspect returns the drift of each table, with at most one query.
func Inspect(ctx context.Context, conn *pgx.Conn, pairs []Pair) ([]source.Drift, error) {
	var attached, empty []uint32
	for _, p := range pairs {
		for _, r := range p.newParts() {
			if !r.Born {
				attached = append(attached, r.OID)
			}
		}
	}
	if len(attached) > 0 {
		var err error
		empty, err = collect[uint32](ctx, conn, "SELECT part FROM unnest($1::oid[]) part WHERE pg_relation_size(part) = 0", attached)
		if err != nil {
			return nil, err
		}
	}
	drifts := make([]source.Drift, len(pairs))
	for i, p := range pairs {
		drifts[i] = p.drift(empty)
	}
	return drifts, nil
}

func (p Pair) drift(empty []uint32) source.Drift {
	if reason := p.reshaped(); reason != "" {
		return source.Drift{Verdict: source.Reshaped, Reason: reason}
	}
	key, _ := p.key()
	now := p.Now.shape(key)
	d := source.Drift{Reason: cmp.Or(p.republished(now), p.rewritten(now), p.respelled(now), p.changedPart(now), p.gainedRows(empty))}
	if parts := byOID(now.Parts); d.Reason != "" {
		d.Verdict = source.Stale
	} else if slices.ContainsFunc(p.Was.Parts, func(was Part) bool { return parts[was.OID].OID == 0 }) {
		d.Verdict, d.Reason = source.Shrunk, "a partition was detached or dropped"
	}
	// A table that has left the publication stays stale until it is back.
	now.Published = cmp.Or(now.Published, p.Was.Published)
	d.Fingerprint = now.Fingerprint()
	return d
}

// key finds the saved key, which stays in use even if a better one has appeared.
func (p Pair) key() (index, bool) {
	for _, x := range p.Now.keys() {
		if slices.Equal(x.Columns, p.Saved.Key) {
			return x, true
		}
	}
	return index{}, false
}

func (p Pair) reshaped() string {
	switch {
	case p.Now == nil:
		return "it was dropped"
	case p.Now.root.Schema != p.Saved.Schema || p.Now.root.Name != p.Saved.Name:
		return "it was renamed to " + p.Now.root.id()
	case p.Now.root.Partition:
		return "it became a partition of another table"
	}
	if reason := p.changedColumn(); reason != "" {
		return reason
	}
	if problem := cmp.Or(p.Now.Unfit(), p.Now.Unplaced(p.Saved)); problem != nil {
		return problem.Message
	}
	if _, ok := p.key(); !ok {
		return "its key changed"
	}
	return ""
}

func (p Pair) changedColumn() string {
	now := p.Now.root.Columns
	for i, was := range p.Was.Columns {
		switch {
		case i >= len(now) || now[i].Number != was.Number:
			return fmt.Sprintf("column %s was dropped", was.Name)
		case now[i].Name != was.Name:
			return fmt.Sprintf("column %s was renamed to %s", was.Name, now[i].Name)
		case now[i].Type != was.Type || now[i].Modifier != was.Modifier:
			return fmt.Sprintf("column %s became %s", was.Name, now[i].Declared)
		case now[i].Generated != was.Generated:
			return fmt.Sprintf("column %s is no longer generated", was.Name)
		}
		if j := p.Saved.Index(was.Name); j >= 0 && !p.Saved.Columns[j].Nullable && !now[i].NotNull {
			return fmt.Sprintf("column %s became nullable", was.Name)
		}
	}
	if n := len(p.Was.Columns); len(now) > n {
		return fmt.Sprintf("column %s was added", now[n].Name)
	}
	return ""
}

func (p Pair) republished(now *Shape) string {
	switch {
	case p.Was.Published == "" || p.Was.Published == now.Published:
		return ""
	case now.Published == "":
		return "the publication no longer carries all of it"
	}
	return "the publication was edited, or the table left it and came back"
}

// rewritten tells ALTER COLUMN ... USING, which writes a new file and the column's catalog row, from VACUUM FULL
// and a logged TRUNCATE, which write only the one, and from SET DEFAULT, which writes only the other.
func (p Pair) rewritten(now *Shape) string {
	for i, was := range p.Was.Columns {
		if p.Saved.Index(was.Name) < 0 {
			continue
		}
		if now.File != p.Was.File && now.Columns[i].Written != was.Written {
			return fmt.Sprintf("it was rewritten, and column %s was altered", was.Name)
		}
		// The ranges of a load under way no longer cover the table.
		if now.Columns[i].Collation != was.Collation && slices.Contains(p.Saved.Key, was.Name) {
			return fmt.Sprintf("the collation of key column %s changed", was.Name)
		}
	}
	return ""
}

func (p Pair) respelled(now *Shape) string {
	for id, was := range p.Was.Spelling {
		if now.Spelling[id] != was {
			return "an enum label was renamed, or a composite type was altered"
		}
	}
	return ""
}

// changedPart cannot tell VACUUM FULL of a partition from its TRUNCATE, which is not published.
func (p Pair) changedPart(now *Shape) string {
	parts := byOID(now.Parts)
	for _, was := range p.Was.Parts {
		switch part, ok := parts[was.OID]; {
		case !ok:
		case part.Link != was.Link:
			return "a partition was detached and attached again"
		case part.File != was.File:
			return "a partition was truncated or rewritten"
		}
	}
	return ""
}

// gainedRows lets a new partition pass if it still has its first file, and either was born a partition or is empty.
// Beneath a partitioned one that was attached, birth proves nothing.
func (p Pair) gainedRows(empty []uint32) string {
	for _, r := range p.newParts() {
		harmless := r.Born
		if r.Kind != "p" {
			harmless = r.File == r.OID && (r.Born || slices.Contains(empty, r.OID))
		}
		if !harmless {
			return fmt.Sprintf("partition %s was attached", r.id())
		}
	}
	return ""
}

func (p Pair) newParts() []relation {
	if p.Now == nil {
		return nil
	}
	known := byOID(p.Was.Parts)
	return slices.DeleteFunc(slices.Clone(p.Now.parts), func(r relation) bool { return known[r.OID].OID != 0 })
}

func byOID(parts []Part) map[uint32]Part {
	m := make(map[uint32]Part, len(parts))
	for _, part := range parts {
		m[part.OID] = part
	}
	return m
}
