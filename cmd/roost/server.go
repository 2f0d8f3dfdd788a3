//go:build !cli

package main

import (
	"github.com/spf13/cobra"

	"github.com/roostmetal/roost/cmd/roost/servecmd"
	"github.com/roostmetal/roost/cmd/roost/simcmd"
)

func serverCommands() []*cobra.Command {
	return []*cobra.Command{servecmd.Serve(), servecmd.Demo(), servecmd.Backup(), simcmd.Command()}
}
