package main

import (
	"cmp"
	"os"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/rowtide/rowtide/engine"
	"github.com/rowtide/rowtide/internal/config"
	"github.com/rowtide/rowtide/internal/report"
)

// The program itself takes baseMemory, and a pipeline's connections and smallest batches take leastShare.
const (
	baseMemory = 48 << 20
	leastShare = 16 << 20
)

// limitMemory makes the collector work harder before the process grows past a budget.
func limitMemory(budget int64) {
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(budget / 32 * 25)
	}
}

func (a *app) memoryFlag(cmd *cobra.Command) {
	cmd.Flags().Var(once{&a.memory}, "memory", "the `SIZE` that the process should stay under (default 256MiB)")
	_ = cmd.RegisterFlagCompletionFunc("memory", cobra.NoFileCompletions) // fails only for a flag that does not exist
}

// shareMemory divides the budget evenly. Lending one pipeline another's share would let one that is stuck starve the rest.
func (a *app) shareMemory(all ...*config.Config) (err error) {
	budget, n := int64(engine.DefaultMemory), int64(len(all))
	if text := cmp.Or(a.memory, os.Getenv("ROWTIDE_MEMORY")); text != "" {
		if budget, err = config.ParseSize(text); err != nil {
			return usagef("--memory or ROWTIDE_MEMORY %w", err)
		}
	}
	if least := baseMemory + n*leastShare; budget < least {
		return usagef("%s is too little memory for %s: give --memory at least %s", report.Size(budget), report.Count(n, "pipeline"), report.Size(least))
	}
	limitMemory(budget)
	for _, cfg := range all {
		// A pipeline's figure takes in the program's own part, in proportion.
		cfg.Memory = int64(float64(budget-baseMemory) / float64(n) * engine.DefaultMemory / (engine.DefaultMemory - baseMemory))
	}
	return nil
}
