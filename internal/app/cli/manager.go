package cli

import (
	"github.com/spf13/cobra"

	"github.com/roostmetal/roost/client"
)

// overrideFlag gives a command a --force that overrides other managers. RunE must be set.
func overrideFlag(cmd *cobra.Command) *cobra.Command {
	if cmd.Flags().Lookup("force") == nil {
		cmd.Flags().Bool("force", false, "act even on what a template, Terraform, the operator or a person manages")
	}
	run := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if force, _ := cmd.Flags().GetBool("force"); force {
			cmd.SetContext(client.Force(cmd.Context()))
		}
		return run(cmd, args)
	}
	return cmd
}
