// Package servecmd holds the commands that run a server: `roost serve` and `roost demo`.
//
// A setting comes from its flag, else from its ROOST_ variable, else from the config file.
package servecmd

import (
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/roostmetal/roost/internal/server"
	"github.com/roostmetal/roost/internal/util/buildinfo"
	"github.com/roostmetal/roost/internal/util/tasks"
)

// Serve returns `roost serve`.
func Serve() *cobra.Command {
	var config server.Config
	var logLevel, logFormat string
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the Roost server",
		Long: `Run the Roost server.

On an empty data directory it makes its own CA, keys, join token and admin
service account, and writes ca.pem and admin.env there.

Each flag can also be set by a variable (--data-dir is ROOST_DATA_DIR) or in the
YAML file that --config names (data-dir: /var/lib/roost).`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if err := fillFlags(cmd.LocalFlags(), os.LookupEnv); err != nil {
				return err
			}
			if config.Logger, err = newLogger(cmd.ErrOrStderr(), logLevel, logFormat); err != nil {
				return err
			}
			if config.Soak < 0 {
				return fmt.Errorf("--soak %s is negative; write it like 90s, or 0 for none", config.Soak)
			}
			config.Soak = max(config.Soak, time.Nanosecond) // to the server, zero means the default
			slog.SetDefault(config.Logger)                  // for what belongs to the whole process, such as a contained panic
			go tasks.TrimHeap(cmd.Context())
			return server.Run(cmd.Context(), config, func(s *server.Server) {
				config.Logger.Info("Roost is ready", "version", buildinfo.Version(), "url", s.URL, "wireguard", s.Hub.UDPAddr(),
					"credentials", filepath.Join(config.DataDir, server.AdminEnvFile))
				printSetupLink(cmd.OutOrStdout(), s)
			})
		},
	}
	addFlags(cmd.Flags(), &config)
	cmd.Flags().StringVar(&logLevel, "log-level", "info", "least severe `level` to log: debug, info, warn or error")
	cmd.Flags().StringVar(&logFormat, "log-format", "text", "`format` of the log: text or json")
	return cmd
}

func newLogger(w io.Writer, name, format string) (*slog.Logger, error) {
	var level slog.Level
	if level.UnmarshalText([]byte(strings.TrimSpace(name))) != nil {
		return nil, fmt.Errorf("--log-level %q is unknown; use debug, info, warn or error", name)
	}
	switch options := (&slog.HandlerOptions{Level: level}); strings.TrimSpace(format) {
	case "text":
		return slog.New(slog.NewTextHandler(w, options)), nil
	case "json":
		return slog.New(slog.NewJSONHandler(w, options)), nil
	default:
		return nil, fmt.Errorf("--log-format %q is unknown; use text or json", format)
	}
}

// printSetupLink keeps the link out of the log, which more people may read than should have it.
func printSetupLink(w io.Writer, s *server.Server) {
	if s.SetupLink != "" {
		fmt.Fprintf(w, "\nTo create an Admin, open this link in a browser within an hour. It works once.\n\n  %s\n\n", s.SetupLink)
	}
}
