package people

import (
	"context"
	"time"

	"github.com/roostmetal/roost/internal/model/fleet"
	"github.com/roostmetal/roost/internal/state/store"
)

// PostMemory is how long a post is remembered. A form that is older must be refused.
const PostMemory = 7 * 24 * time.Hour

// BeginPost records that a form is about to be acted on. If it has been before, BeginPost returns
// that record instead.
func (d *Directory) BeginPost(ctx context.Context, id string) (earlier *fleet.FormPost, err error) {
	err = d.store.Update(ctx, func(tx *store.Tx) error {
		if earlier = store.FormPosts.Get(tx, id); earlier != nil {
			return nil
		}
		now := d.now()
		for _, post := range store.FormPosts.All(tx) {
			if post.Expires.Before(now) {
				store.FormPosts.Delete(tx, post.ID)
			}
		}
		store.FormPosts.Put(tx, id, &fleet.FormPost{ID: id, Expires: now.Add(PostMemory)})
		return nil
	})
	return earlier, err
}

// FinishPost records the answer to a post that did something.
func (d *Directory) FinishPost(ctx context.Context, id, next, message string) error {
	return d.store.Update(ctx, func(tx *store.Tx) error {
		store.FormPosts.Put(tx, id, &fleet.FormPost{ID: id, Expires: d.now().Add(PostMemory), Next: next, Message: message})
		return nil
	})
}

// ForgetPost drops the record of a post that did nothing, which may then be sent again.
func (d *Directory) ForgetPost(ctx context.Context, id string) error {
	return d.store.Update(ctx, func(tx *store.Tx) error {
		store.FormPosts.Delete(tx, id)
		return nil
	})
}
