package doctor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/roostmetal/roost/internal/app/cli/output"
	"github.com/roostmetal/roost/internal/model/describe"
	"github.com/roostmetal/roost/internal/util/yamlfile"
)

const maxArgumentBytes = 1 << 20

var errNoArguments = errors.New("the machine's kernel arguments are missing; give those from `roost jointoken kernel-args` " +
	"with --kernel-args, with --kernel-args-file or on standard input")

// Command returns `roost doctor`. It needs no credentials, and neither its report nor its errors
// repeat the kernel arguments, which hold secrets.
func Command() *cobra.Command {
	var options Options
	var file, format string
	cmd := &cobra.Command{
		Use:   "doctor [KERNEL-ARGUMENT...]",
		Short: "Test whether a machine on this network could join",
		Long: `Test whether a machine on this network could join.

Run it at the site, with the kernel arguments that the machines will boot with.
It tests DNS, time, the proxy, TLS, the join token, UDP and the tunnel in turn,
and names the first failure and its fix. It needs no credentials, ignores this
host's proxy variables, and leaves no machine behind.`,
		Example: "  roost doctor --kernel-args-file args.txt\n  roost jointoken kernel-args | roost doctor --ntp-server 10.0.0.1",
		RunE: func(cmd *cobra.Command, words []string) (err error) {
			switch {
			case format != "text" && format != "json":
				return errors.New("--output must be text or json")
			case options.Timeout <= 0:
				return errors.New("--timeout must be above 0")
			case cmd.Flags().Changed("insecure-skip-tls-verify"):
				return errors.New("--insecure-skip-tls-verify is not supported: a machine always verifies the certificate")
			}
			if options.KernelArgs, err = gatherArguments(cmd, options.KernelArgs, file, words); err != nil {
				return err
			}
			return runAndReport(cmd.Context(), options, output.Detect(cmd.OutOrStdout(), os.Getenv), format == "json")
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&options.KernelArgs, "kernel-args", "", "the machine's kernel `ARGUMENTS`, separated by spaces or newlines")
	flags.StringVar(&file, "kernel-args-file", "", "`FILE` with the kernel arguments, or - for standard input")
	flags.StringSliceVar(&options.DNSServers, "dns-server", nil, "`IP[:PORT]` of the machines' DNS server (default: from the arguments, else this host's)")
	flags.StringSliceVar(&options.NTPServers, "ntp-server", nil, "`HOST[:PORT]` of the machines' time server (default: from the arguments, else Talos's)")
	flags.DurationVar(&options.Timeout, "timeout", DefaultTimeout, "longest `DURATION` of each check")
	flags.StringVarP(&format, "output", "o", "text", "`FORMAT` of the report: text or json")
	return cmd
}

// gatherArguments joins all that was given, so that a word can be added to a file's arguments.
// Standard input is read unasked only when there is nothing else.
func gatherArguments(cmd *cobra.Command, flag, file string, words []string) (string, error) {
	var text []byte
	var err error
	switch stdin := cmd.InOrStdin(); {
	case file == "-", file == "" && !cmd.Flags().Changed("kernel-args") && len(words) == 0 && !isTerminal(stdin):
		text, err = readBounded(stdin)
	case file != "":
		text, err = readFile(file)
	}
	if err != nil {
		// The path could be the arguments themselves, given to the wrong flag.
		if withPath, ok := errors.AsType[*fs.PathError](err); ok {
			err = withPath.Err
		}
		return "", fmt.Errorf("cannot read the file with the kernel arguments: %w", err)
	}
	all := strings.TrimSpace(strings.Join(append([]string{string(text), flag}, words...), " "))
	if all == "" {
		return "", errNoArguments
	}
	return all, nil
}

func readFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return readBounded(file)
}

func readBounded(r io.Reader) ([]byte, error) {
	text, err := io.ReadAll(io.LimitReader(r, maxArgumentBytes+1))
	if len(text) > maxArgumentBytes {
		return nil, errors.New("it is far longer than a kernel command line")
	}
	if err != nil {
		return nil, err
	}
	return yamlfile.Text(text) // PowerShell's > writes UTF-16
}

func isTerminal(r io.Reader) bool {
	file, ok := r.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

var styles = map[Status]output.Style{
	Passed: output.Green, Note: output.Yellow, Failed: output.Red, Skipped: output.Faint,
}

func printResult(out output.Terminal, result Result) {
	detail := result.Detail
	if result.Status == Note && result.Fix != "" {
		detail += "; " + result.Fix
	}
	fmt.Fprintf(out, "%s  %-6s  %s\n", out.Paint(styles[result.Status], fmt.Sprintf("%-4s", result.Status)), result.Check, describe.OneLine(detail))
}

// runAndReport returns the first failed check as its error, in either format.
func runAndReport(ctx context.Context, options Options, out output.Terminal, asJSON bool) error {
	if !asJSON {
		options.Progress = func(result Result) { printResult(out, result) }
	}
	report, err := Run(ctx, options)
	if err != nil {
		return err
	}
	first, failed := report.FirstFailure()
	if asJSON {
		encoder := json.NewEncoder(out)
		encoder.SetIndent("", "  ")
		err = encoder.Encode(struct {
			OK           bool   `json:"ok"`
			FirstFailure Result `json:"first_failure,omitzero"`
			Checks       Report `json:"checks"`
		}{!failed, first, report})
	} else if !failed {
		_, err = fmt.Fprintln(out, "A machine with these arguments can join from here.")
	}
	if err != nil || !failed {
		return err
	}
	return fmt.Errorf("the %s check failed: %s\nFix: %s", first.Check, describe.OneLine(first.Detail), describe.OneLine(first.Fix))
}
