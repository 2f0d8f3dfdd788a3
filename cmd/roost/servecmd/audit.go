package servecmd

import (
	"errors"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/pflag"

	"github.com/roostmetal/roost/internal/auth/audit"
)

func addAuditFlags(flags *pflag.FlagSet, limits *audit.Limits) {
	flags.Func("audit-retention", "`duration` for which audit events are kept (default 720h)", func(text string) (err error) {
		if limits.Retention, err = time.ParseDuration(text); err != nil || limits.Retention < time.Hour {
			return errors.New("give at least 1h, in hours: 90 days are 2160h")
		}
		return nil
	})
	flags.Func("audit-max-size", "`size` at which the oldest audit events go early (default 64MiB)", func(text string) error {
		size, err := humanize.ParseBytes(text)
		if limits.MaxBytes = int64(size); err != nil || size < humanize.MiByte || size > humanize.GiByte {
			return errors.New("give a size from 1MiB to 1GiB")
		}
		return nil
	})
}
