// Command roost is the Roost server, its command line and its simulator.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/roostmetal/roost/internal/app/cli"
	"github.com/roostmetal/roost/internal/app/doctor"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// After the first signal, a second one ends the process at once.
	context.AfterFunc(ctx, stop)
	os.Exit(cli.Main(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr, extraCommands()...))
}

func extraCommands() []*cobra.Command {
	return append(serverCommands(), doctor.Command())
}
