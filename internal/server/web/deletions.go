package web

import (
	"slices"

	"github.com/roostmetal/roost/client"
)

// deletionsPage confirms the ticked ones of the deletions that wait for consent, or with "keep"
// in the query calls them off.
func deletionsPage(v *visit, c *cluster) (screen, error) {
	deletions, err := v.API.Management().Deletions(v.ctx, c.ID)
	if err != nil {
		return screen{}, err
	}
	held := slices.DeleteFunc(deletions, func(deletion *client.Deletion) bool { return !deletion.NeedsConsent })
	if len(held) == 0 {
		return goTo(c.link().URL, "No deletion in %s waits for consent.", c.ID), nil
	}
	ticked, keep := v.r.PostForm["object"], v.r.URL.Query().Has("keep")
	q := question{
		title: "Delete these from " + c.ID + "?", button: "Delete them", back: c.link(), danger: true, typed: c.ID,
		text:    "No manifest has them any more. What they hold is lost with them, and putting them back will not restore it.",
		details: heldDeletions(v, c.ID, held, keep),
	}
	decision, outcome := client.Decision{Confirm: ticked}, " will be deleted."
	if keep {
		q.title, q.button, q.danger, q.typed = "Keep these in "+c.ID+"?", "Keep them", false, ""
		q.text = "They stay as they are, and Roost no longer manages them."
		decision, outcome = client.Decision{Keep: ticked}, " will stay."
	}
	q.do = func() (string, error) {
		if len(ticked) == 0 {
			return "", invalid("Tick at least one object.")
		}
		return count(len(ticked), "object") + outcome, v.API.Management().DecideDeletions(v.ctx, c.ID, decision)
	}
	return v.ask(q)
}
