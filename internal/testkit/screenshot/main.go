// Command screenshot makes the README's picture: it runs `roost demo`, signs in with Chromium,
// upgrades the demo's cluster, and shoots the rollout halfway.
//
//	go run ./internal/testkit/screenshot bin/roost docs/screenshot.png
package main

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"regexp"
	"runtime"
	"time"

	"github.com/roostmetal/roost/internal/testkit/browser"
)

var setupLink = regexp.MustCompile(`(https://\S+)/setup/\S+`)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "screenshot:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	if len(args) != 2 {
		return errors.New("give the path of roost, and of the PNG to write")
	}
	chromium, err := exec.LookPath("chromium")
	if err != nil {
		return err
	}
	ctx, cancel := signal.NotifyContext(context.Background(), os.Interrupt)
	defer cancel()
	demo := exec.CommandContext(ctx, args[0], "demo")
	demo.Stderr, demo.WaitDelay = os.Stderr, time.Minute
	demo.Cancel = func() error { return demo.Process.Signal(os.Interrupt) } // so that it removes its files
	output, err := demo.StdoutPipe()
	if err != nil {
		return err
	}
	if err := demo.Start(); err != nil {
		return err
	}
	defer func() { cancel(); _ = demo.Wait() }() // it was interrupted
	for lines := bufio.NewScanner(output); lines.Scan(); {
		if link := setupLink.FindStringSubmatch(lines.Text()); link != nil {
			go io.Copy(io.Discard, output) //nolint:errcheck // it ends with the demo
			return shoot(chromium, link[0], link[1], args[1])
		}
	}
	return errors.New("the demo ended before it printed its link")
}

func shoot(chromium, link, server, path string) error {
	done := make(chan error, 1)
	go func() {
		var err error
		defer func() { done <- err }()
		b, stop := browser.Start(chromium, func(failure error) { err = failure; runtime.Goexit() })
		defer stop()
		err = os.WriteFile(path, rollout(b, link, server), 0o644)
	}()
	return <-done
}

func rollout(b *browser.Browser, link, server string) []byte {
	b.Resize(1360, 850, 1.5)
	b.Open(link)
	password := rand.Text()
	b.Fill("email", "admin@example.com", "password", password, "repeat", password)
	b.Click("Create and sign in")
	b.Open(server + "/clusters/demo/take-over")
	b.Fill("typed", "demo")
	b.Click("Take it over")
	b.Click("Upgrade")
	b.Fill("talos", "1.12.7")
	b.Click("Show the plan")
	b.Click("Upgrade")
	b.Await(`!document.querySelector("#flash") && document.querySelector("progress")?.value >= 2 && document.querySelector(".node.busy")`)
	return b.Screenshot()
}
