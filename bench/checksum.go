package main

import (
	"context"
	"fmt"
)

// A checksum counts a table's rows, and adds up the first 56 bits of the SHA-256 of each one's values. Each server
// computes its own, and the harness that of a topic, so nothing under test has a part in it.
type checksum struct{ rows, sum string }

func (c checksum) String() string { return c.rows + " rows with checksum " + c.sum }

// sourceTexts lists the expressions whose texts the source adds up.
func (w workload) sourceTexts() string {
	return w.list(func(c column) string { return fmt.Sprintf(c.kind.sourceText, c.name) })
}

func (db clickhouseDatabase) checksum(ctx context.Context, w workload) (checksum, error) {
	values := w.list(func(c column) string { return fmt.Sprintf("toString("+c.kind.clickhouseText+")", c.name) })
	return toChecksum(db.QueryContext(ctx, fmt.Sprintf(
		"SELECT count(), sum(toUInt128(reinterpretAsUInt64(reverse(substring(SHA256(concat_ws('|', %s)), 1, 7))))) FROM %s FINAL",
		values, w.table)))
}

func toChecksum(result [][]string, err error) (checksum, error) {
	if err != nil {
		return checksum{}, err
	}
	return checksum{result[0][0], result[0][1]}, nil
}
