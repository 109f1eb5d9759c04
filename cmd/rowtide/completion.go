package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rowtide/rowtide/internal/config"
	"github.com/rowtide/rowtide/internal/control"
	"github.com/rowtide/rowtide/internal/report"
	"github.com/rowtide/rowtide/internal/store"
)

// completionCommand replaces cobra's own, which answers an unknown shell with its help and success.
func completionCommand() *cobra.Command {
	return &cobra.Command{
		Use:       "completion bash|zsh|fish",
		Short:     "Print a shell's completion script, which also completes table names and job ids",
		Example:   "  source <(rowtide completion bash)",
		ValidArgs: []string{"bash", "zsh", "fish"},
		Args:      cobra.MatchAll(cobra.ExactArgs(1), cobra.OnlyValidArgs),
		RunE: func(cmd *cobra.Command, args []string) error {
			switch args[0] {
			case "zsh":
				return cmd.Root().GenZshCompletion(cmd.OutOrStdout())
			case "fish":
				return cmd.Root().GenFishCompletion(cmd.OutOrStdout(), true)
			}
			return cmd.Root().GenBashCompletionV2(cmd.OutOrStdout(), true)
		},
	}
}

func (a *app) completeFlags(root *cobra.Command) {
	// These fail only for a flag that does not exist.
	_ = root.MarkPersistentFlagFilename("config", "yaml", "yml")
	_ = root.MarkPersistentFlagDirname("state")
	_ = root.RegisterFlagCompletionFunc("source", cobra.NoFileCompletions)
	_ = root.RegisterFlagCompletionFunc("sink", cobra.NoFileCompletions)
	_ = root.RegisterFlagCompletionFunc("tables", a.completeTables)
	_ = root.RegisterFlagCompletionFunc("name", a.completeNames)
	for _, cmd := range root.Commands() {
		if cmd.ValidArgsFunction == nil && cmd.ValidArgs == nil {
			cmd.ValidArgsFunction = cobra.NoFileCompletions
		}
	}
}

// Completion has no way to show an error, so these offer nothing when there is no state to read.

func (a *app) completeTables(cmd *cobra.Command, args []string, typed string) (names []string, _ cobra.ShellCompDirective) {
	_ = a.withPipeline(func(ctx context.Context, p control.Pipeline, _ []string) error {
		st, err := p.Store.Load(ctx, p.Name)
		if err != nil {
			return err
		}
		for _, o := range st.Objects {
			if !slices.Contains(args, o.Name) {
				names = append(names, o.Name)
			}
		}
		return nil
	})(cmd, args)
	return offer(names, typed), cobra.ShellCompDirectiveNoFileComp
}

func (a *app) completeJobs(cmd *cobra.Command, args []string, typed string) (ids []string, _ cobra.ShellCompDirective) {
	const most = 100
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	_ = a.withPipeline(func(ctx context.Context, p control.Pipeline, _ []string) error {
		jobs, err := p.Store.Jobs(ctx, p.Name, most)
		for _, j := range jobs {
			if id := fmt.Sprint(j.ID); strings.HasPrefix(id, typed) {
				ids = append(ids, cobra.CompletionWithDesc(id, fmt.Sprintf("%s, %s", j.Type, j.Status)))
			}
		}
		return err
	})(cmd, args)
	return ids, cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveKeepOrder
}

func (a *app) completeNames(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	cfg, err := a.load(config.StateOnly)
	if err != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	s, err := store.Open(cmd.Context(), cfg.State)
	if err != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	defer s.Close()
	names, _ := pipelineNames(cmd.Context(), s)
	return offer(names, typed), cobra.ShellCompDirectiveNoFileComp
}

// offer keeps the names that continue what is typed, and that are safe to show.
func offer(names []string, typed string) []string {
	return slices.DeleteFunc(names, func(name string) bool {
		return !strings.HasPrefix(name, typed) || report.Printable(name) != name
	})
}
