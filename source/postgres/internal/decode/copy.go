package decode

import (
	"bytes"

	"github.com/rowtide/rowtide/change"
	"github.com/rowtide/rowtide/source/postgres/internal/catalog"
)

// Copy decodes lines of COPY's text format that hold a table's columns in order.
type Copy struct {
	table   *change.Table
	columns []column
	scratch []byte
}

// NewCopy returns a decoder for one goroutine.
func NewCopy(t *change.Table, shape *catalog.Shape) (*Copy, error) {
	columns, err := newColumns(t, shape)
	return &Copy{table: t, columns: columns}, err
}

// Add adds the row of one line, which ends in a newline. On an error the batch keeps only the rows before it.
func (c *Copy) Add(b *change.Batch, line []byte) error {
	if err := c.push(b.Columns, bytes.TrimSuffix(line, []byte("\n"))); err != nil {
		cut(b.Columns, len(b.Rows))
		return err
	}
	b.Add(change.Row{Op: change.Read}, len(line))
	return nil
}

func cut(vectors []change.Vector, n int) {
	for i := range vectors {
		vectors[i].Cut(n)
	}
}

func (c *Copy) push(vectors []change.Vector, line []byte) error {
	escapes := bytes.IndexByte(line, '\\') >= 0
	for i := range c.columns {
		field := line
		end := bytes.IndexByte(line, '\t')
		if (end < 0) != (i == len(c.columns)-1) {
			return change.TableErrorf("%s: the server sent a row with the wrong number of columns", c.table.ID())
		}
		if end >= 0 {
			field, line = line[:end], line[end+1:]
		}
		var err error
		switch {
		case !escapes:
			err = c.columns[i].push(&vectors[i], field)
		case string(field) == `\N`:
			err = c.columns[i].pushNull(&vectors[i])
		default:
			err = c.columns[i].push(&vectors[i], c.unescape(field))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// controls holds the escapes that COPY TO writes. After any other backslash, the next byte stands for itself.
var controls = [256]byte{'b': '\b', 'f': '\f', 'n': '\n', 'r': '\r', 't': '\t', 'v': '\v'}

// unescape returns text that is valid until its next call.
func (c *Copy) unescape(field []byte) []byte {
	i := bytes.IndexByte(field, '\\')
	if i < 0 {
		return field
	}
	out := c.scratch[:0]
	for ; i >= 0 && i+1 < len(field); i = bytes.IndexByte(field, '\\') {
		b := field[i+1]
		if controls[b] != 0 {
			b = controls[b]
		}
		out, field = append(append(out, field[:i]...), b), field[i+2:]
	}
	out = append(out, field...)
	c.scratch = out
	return out
}

// LineKey returns the key of a line that Add has accepted, as the server printed it.
func (c *Copy) LineKey(line []byte) []string {
	fields := bytes.Split(bytes.TrimSuffix(line, []byte("\n")), []byte("\t"))
	key := make([]string, len(c.table.Key))
	for k, name := range c.table.Key {
		key[k] = string(c.unescape(fields[c.table.Index(name)]))
	}
	return key
}

// RowKey returns the key of a row in a batch of the table, as the server reads it.
func (c *Copy) RowKey(b *change.Batch, row int) []string {
	key := make([]string, len(c.table.Key))
	for k, name := range c.table.Key {
		key[k] = string(c.columns[c.table.Index(name)].format(nil, &b.Columns[b.Table.Index(name)], row))
	}
	return key
}
