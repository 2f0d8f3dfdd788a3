package bmc

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/stmcginnis/gofish/common"
	"github.com/stmcginnis/gofish/redfish"
)

// drive is a virtual CD drive.
type drive struct {
	path       string
	Image      string
	Inserted   bool
	MediaTypes []redfish.VirtualMediaType
	Actions    struct {
		Insert common.ActionTarget `json:"#VirtualMedia.InsertMedia"`
		Eject  common.ActionTarget `json:"#VirtualMedia.EjectMedia"`
	}
}

type disc struct {
	Image                *string
	Inserted             *bool  `json:",omitempty"`
	TransferProtocolType string `json:",omitempty"`
}

// InsertMedia puts the ISO at image in the host's virtual CD drive, in place of any other. The BMC
// fetches it, and goes on doing so while the host reads.
func (c *Client) InsertMedia(ctx context.Context, image string) error {
	location, err := url.Parse(image)
	if err != nil || location.Host == "" || !slices.Contains([]string{"http", "https"}, location.Scheme) {
		return errors.New("the address of a virtual CD must be an http or https URL")
	}
	var present bool
	err = c.visitDrive(ctx, func(_ *redfishSession, d drive) error {
		present = d.Inserted && d.Image == image
		return nil
	})
	if err != nil || present {
		return err
	}
	if err := c.EjectMedia(ctx); err != nil {
		return err
	}
	err = c.visitDrive(ctx, func(s *redfishSession, d drive) error {
		if s.image = image; d.Actions.Insert.Target == "" {
			return s.write(http.MethodPatch, d.path, d.path, disc{Image: &image, Inserted: new(true)})
		}
		// Some refuse any parameter but the image, and others insist on its protocol.
		err := s.write(http.MethodPost, d.Actions.Insert.Target, d.path, disc{Image: &image})
		if statusOf(err) == http.StatusBadRequest {
			return s.write(http.MethodPost, d.Actions.Insert.Target, d.path,
				disc{Image: &image, Inserted: new(true), TransferProtocolType: strings.ToUpper(location.Scheme)})
		}
		return err
	})
	if err != nil {
		return err
	}
	complaint := "the virtual CD is not inserted; check that the BMC can reach " + location.Host + ", and is licensed for virtual media"
	return c.awaitDrive(ctx, complaint, func(d drive) bool {
		ours := d.Image == "" || path.Base(d.Image) == path.Base(image) // some show only the file's name, or nothing
		return d.Inserted && ours
	})
}

// CheckDrive fails unless the host has a virtual CD drive.
func (c *Client) CheckDrive(ctx context.Context) error {
	return c.visitDrive(ctx, func(*redfishSession, drive) error { return nil })
}

// EjectMedia empties the host's virtual CD drive.
func (c *Client) EjectMedia(ctx context.Context) error {
	var empty bool
	err := c.visitDrive(ctx, func(s *redfishSession, d drive) error {
		s.image = d.Image
		switch empty = !d.Inserted; {
		case empty:
			return nil
		case d.Actions.Eject.Target == "":
			return s.write(http.MethodPatch, d.path, d.path, disc{Inserted: new(false)})
		}
		return s.write(http.MethodPost, d.Actions.Eject.Target, d.path, struct{}{})
	})
	if err != nil || empty {
		return err
	}
	return c.awaitDrive(ctx, "the virtual CD is still inserted; close any remote console that holds it", func(d drive) bool { return !d.Inserted })
}

func (c *Client) visitDrive(ctx context.Context, do func(*redfishSession, drive) error) error {
	return c.visitRedfish(ctx, "virtual media", func(s *redfishSession) error {
		d, err := s.cdDrive()
		if err != nil {
			return err
		}
		return do(s, d)
	})
}

func (c *Client) awaitDrive(ctx context.Context, complaint string, done func(drive) bool) error {
	return c.await(ctx, complaint, func(s session) (bool, error) {
		d, err := s.(*redfishSession).cdDrive()
		return done(d), err
	})
}

// cdDrive looks under the system, and then under its managers, where older BMCs have it.
func (s *redfishSession) cdDrive() (found drive, err error) {
	consider := func(path string, d drive) error { //nolint:unparam // the form that each takes
		takesCDs := slices.Contains(d.MediaTypes, redfish.CDMediaType) || slices.Contains(d.MediaTypes, redfish.DVDMediaType)
		if takesCDs && found.path == "" {
			d.path = path
			found = d
		}
		return nil
	}
	if err := each(s, s.system.VirtualMedia, consider); err != nil || found.path != "" {
		return found, err
	}
	err = eachOf(s, s.system.Links.ManagedBy.ToStrings(), func(_ string, manager struct{ VirtualMedia common.Link }) error {
		return each(s, manager.VirtualMedia, consider)
	})
	if err == nil && found.path == "" {
		err = fmt.Errorf("virtual media is %w: it lists no CD drive; check its licence, or boot from the network", ErrUnsupported)
	}
	return found, err
}
