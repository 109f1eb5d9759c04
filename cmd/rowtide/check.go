package main

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/rowtide/rowtide/engine"
	"github.com/rowtide/rowtide/internal/config"
	"github.com/rowtide/rowtide/internal/report"
)

func (a *app) checkCommand() *cobra.Command {
	var sql bool
	cmd := &cobra.Command{
		Use:   "check",
		Short: "List every problem of the source, the sink and the tables, with its fix",
		Long:  "Lists every problem of the source, the sink and the tables, each with its fix. It changes nothing.",
		Args:  noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := a.open(config.Everything)
			if err != nil {
				return err
			}
			defer cfg.Close()
			findings, err := engine.Check(cmd.Context(), cfg.Config)
			if err != nil {
				return err
			}
			doc := report.NewCheck(findings)
			if sql {
				err = a.printScript(doc.Script())
			} else {
				err = a.print(doc)
			}
			if err == nil && !doc.OK {
				return reported{findings}
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&sql, "sql", false, "print one script for the source's administrator")
	a.jsonFlag(cmd, "print the findings as JSON")
	cmd.MarkFlagsMutuallyExclusive("sql", "json")
	return cmd
}

// printScript keeps names exact for a server, and harmless on a terminal.
func (a *app) printScript(script string) error {
	if isTerminal(a.stdout) {
		script = report.Lines(script, "")
	}
	_, err := io.WriteString(a.stdout, script)
	return err
}
