package cli

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/internal/app/cli/output"
)

// recentEvents is how much history an explanation shows without --verbose.
const recentEvents = 15

func (a *app) explainCommand() *cobra.Command {
	return group("explain", "Say what is happening, what it waits for, and the way out",
		a.explainHostCommand(),
		a.explainSubjectCommand("cluster NAME", "Explain a cluster", explainCluster),
		a.explainSubjectCommand("machine ID", "Explain a machine", func(ctx context.Context, c *client.Client, id string) (*client.Explanation, error) {
			return c.Management().ExplainMachine(ctx, machineID(id))
		}))
}

func explainCluster(ctx context.Context, c *client.Client, name string) (*client.Explanation, error) {
	if _, err := getCluster(ctx, c, name); err != nil {
		return nil, err
	}
	return c.Management().ExplainCluster(ctx, name)
}

func (a *app) explainSubjectCommand(use, short string, explain func(context.Context, *client.Client, string) (*client.Explanation, error)) *cobra.Command {
	var format reportFormat
	var verbose bool
	cmd := &cobra.Command{
		Use: use, Short: short, Args: arguments(1, 1),
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			explanation, err := explain(ctx, c, args[0])
			switch {
			case err != nil:
				return err
			case format == formatJSON:
				return output.ExplanationJSON(a.stdout, explanation)
			case verbose:
				return a.stdout.Explanation(machineID(args[0]), explanation, len(explanation.History), time.Now())
			}
			return a.stdout.Explanation(machineID(args[0]), explanation, recentEvents, time.Now())
		}),
	}
	format.register(cmd)
	cmd.Flags().BoolVarP(&verbose, "verbose", "v", false, "show all the history that is kept")
	return cmd
}

// reportFormat is the --output of the commands that print a report rather than resources.
type reportFormat string

const (
	formatText reportFormat = "text"
	formatJSON reportFormat = "json"
)

func (f *reportFormat) register(cmd *cobra.Command) {
	*f = formatText
	cmd.Flags().VarP(f, "output", "o", "text or json")
}

func (f *reportFormat) String() string { return string(*f) }
func (f *reportFormat) Type() string   { return "format" }

func (f *reportFormat) Set(value string) error {
	if *f = reportFormat(value); *f != formatText && *f != formatJSON {
		return errors.New("use text or json")
	}
	return nil
}
