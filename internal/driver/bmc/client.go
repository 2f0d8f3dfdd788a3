package bmc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode"

	"github.com/roostmetal/roost/internal/model/bmcconfig"
	"github.com/roostmetal/roost/internal/util/tasks"
	"github.com/roostmetal/roost/proto/roost"
)

// Power is whether a host runs.
type Power string

// The power states. Callers are not shown the one in between: such a host counts as on.
const (
	On       Power = "on"
	Off      Power = "off"
	changing Power = "changing"
)

// Device is what a host boots from.
type Device string

// The boot devices.
const (
	Network Device = "network"
	CD      Device = "cd"
)

const (
	// visitTime bounds one turn at a BMC. A large inventory from a slow one takes minutes.
	visitTime  = 5 * time.Minute
	changeTime = 90 * time.Second
)

// session is one logged-in visit to a BMC.
type session interface {
	power() (Power, error)
	press(want Power) error
	setBoot(Device) error
	bootsFrom(Device) (bool, error)
	identity() (*roost.HostInventory, error)
	close()
}

// Client controls one host. It is safe for concurrent use.
type Client struct {
	pool   *Pool
	target bmcconfig.Target
	login  login
}

// visit logs in when it is this client's turn, and calls do.
func (c *Client) visit(ctx context.Context, do func(session) error) error {
	err := c.pool.run(ctx, c.target.At.Host, c.login, func() (err error) {
		ctx, cancel := context.WithTimeout(ctx, visitTime)
		defer cancel()
		defer func() {
			// Both libraries trust the shape of what they are sent, and one odd BMC must not end the process.
			if recover() != nil {
				err = errors.New("its answer is malformed")
			}
		}()
		open := openRedfish
		if c.target.At.Protocol == bmcconfig.IPMI {
			open = openIPMI
		}
		s, err := open(ctx, c.target)
		if err != nil {
			return err
		}
		defer s.close()
		return do(s)
	})
	if err != nil {
		return fmt.Errorf("BMC %s: %w", c.target.At.Host, err)
	}
	return nil
}

// await reads back until done holds. It gives up its turn between looks, and bears with the silence
// that often follows a change of power.
func (c *Client) await(ctx context.Context, complaint string, done func(session) (bool, error)) error {
	limit := cmp.Or(c.pool.patience, changeTime)
	deadline := time.Now().Add(limit)
	for poll := tasks.NewBackoff(50*time.Millisecond, 3*time.Second); ; {
		var reached bool
		err := c.visit(ctx, func(s session) (err error) {
			reached, err = done(s)
			return err
		})
		late := time.Now().After(deadline)
		switch {
		case err == nil && reached:
			return nil
		case err != nil && !errors.Is(err, ErrUnreachable), err != nil && late:
			return err
		case late:
			return fmt.Errorf("BMC %s: after %v, %s", c.target.At.Host, limit, complaint)
		case !poll.Sleep(ctx):
			return fmt.Errorf("BMC %s: %s: %w", c.target.At.Host, complaint, ctx.Err())
		}
	}
}

// Power returns On or Off.
func (c *Client) Power(ctx context.Context) (state Power, err error) {
	err = c.visit(ctx, func(s session) (err error) {
		state, err = s.power()
		return err
	})
	if state == changing {
		state = On
	}
	return state, err
}

// PowerOn returns once the host is on. It leaves a running host alone.
func (c *Client) PowerOn(ctx context.Context) error {
	return c.switchTo(ctx, On, "the host is not on although the BMC took the request; look at its power supplies and the BMC's log")
}

// PowerOff cuts the power, and returns once the host is off.
func (c *Client) PowerOff(ctx context.Context) error {
	return c.switchTo(ctx, Off, "the host is not off although the BMC took the request; look at the BMC's log, or restart the BMC")
}

func (c *Client) switchTo(ctx context.Context, want Power, complaint string) error {
	var pressed, reached bool
	step := func(s session) (bool, error) {
		state, err := s.power()
		if reached = err == nil && state == want; reached || err != nil || pressed {
			return reached, err
		}
		// In between, BMCs refuse all but cutting the power, and a press could undo the one under way.
		if want == On && state == changing {
			return false, nil
		}
		pressed = true
		return false, s.press(want)
	}
	err := c.visit(ctx, func(s session) error {
		_, err := step(s)
		return err
	})
	if err != nil || reached {
		return err
	}
	return c.await(ctx, complaint, step)
}

// BootOnce sets the device for the next boot only.
func (c *Client) BootOnce(ctx context.Context, device Device) error {
	if device != Network && device != CD {
		return fmt.Errorf("%q is not a boot device", device)
	}
	if err := c.visit(ctx, func(s session) error { return s.setBoot(device) }); err != nil {
		return err
	}
	complaint := fmt.Sprintf("the next boot is not from %s although the BMC took the request; look for a pending job on the BMC", device)
	return c.await(ctx, complaint, func(s session) (bool, error) { return s.bootsFrom(device) })
}

// Identity returns only what tells this host from others: its UUID, serial and MACs, any of which
// may be empty. Over IPMI it has no MACs.
func (c *Client) Identity(ctx context.Context) (identity *roost.HostInventory, err error) {
	err = c.visit(ctx, func(s session) (err error) {
		identity, err = s.identity()
		return err
	})
	return identity, err
}

func (c *Client) visitRedfish(ctx context.Context, feature string, do func(*redfishSession) error) error {
	if c.target.At.Protocol != bmcconfig.Redfish {
		return fmt.Errorf("BMC %s: %s is %w over IPMI; use a redfish:// address", c.target.At.Host, feature, ErrUnsupported)
	}
	return c.visit(ctx, func(s session) error { return do(s.(*redfishSession)) })
}

// tidy makes what a BMC says short and safe to print.
func tidy(text string) string {
	words := strings.FieldsFunc(text, func(r rune) bool { return unicode.IsSpace(r) || !unicode.IsPrint(r) })
	return fmt.Sprintf("%.300s", strings.Join(words, " "))
}
