package main

import (
	"github.com/spf13/cobra"

	"github.com/rowtide/rowtide/internal/version"
)

func (a *app) versionCommand(root *cobra.Command) *cobra.Command {
	build := version.Current()
	root.Version = build.String()
	cmd := &cobra.Command{
		Use:   "version",
		Short: "Print the version, the commit, the Go release and the platform",
		Args:  noArguments,
		RunE:  func(*cobra.Command, []string) error { return a.print(build) },
	}
	a.jsonFlag(cmd, "print them as JSON")
	return cmd
}
