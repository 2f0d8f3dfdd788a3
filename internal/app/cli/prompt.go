package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"
)

// sureFlag gives a command the flag that answers confirm's question beforehand.
func (a *app) sureFlag(cmd *cobra.Command, usage string) {
	cmd.Flags().BoolVarP(&a.sure, "yes-i-am-really-sure", "y", false, usage)
}

// confirm fails unless the person answers yes, or has said so with sureFlag.
func (a *app) confirm(ctx context.Context) error {
	if a.sure {
		return nil
	}
	fmt.Fprint(a.stderr, "Continue? [y/N] ")
	answer, _ := unlessInterrupted(ctx, func() ([]byte, error) { return bufio.NewReader(a.stdin).ReadBytes('\n') })
	if !strings.HasSuffix(string(answer), "\n") {
		a.notef("") // nobody pressed Enter
	}
	switch word := strings.ToLower(strings.TrimSpace(string(answer))); {
	case ctx.Err() != nil:
		return ctx.Err()
	case word != "y" && word != "yes":
		return errors.New("not confirmed, so nothing was changed; in a script, pass --yes-i-am-really-sure")
	}
	return nil
}

// askHidden reads a line without showing it. After Ctrl-C too, the terminal is as it was.
func (a *app) askHidden(ctx context.Context, terminal int, prompt string) ([]byte, error) {
	before, err := term.GetState(terminal)
	if err != nil {
		return nil, err
	}
	fmt.Fprint(a.stderr, prompt)
	line, err := unlessInterrupted(ctx, func() ([]byte, error) { return term.ReadPassword(terminal) })
	a.notef("")
	return line, errors.Join(err, term.Restore(terminal, before))
}

// unlessInterrupted leaves a read of the terminal behind when ctx ends, since none can be cancelled.
func unlessInterrupted(ctx context.Context, read func() ([]byte, error)) ([]byte, error) {
	type result struct {
		data []byte
		err  error
	}
	done := make(chan result, 1)
	go func() {
		data, err := read()
		done <- result{data, err}
	}()
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case r := <-done:
		return r.data, r.err
	}
}
