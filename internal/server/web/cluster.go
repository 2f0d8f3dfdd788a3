package web

import (
	"cmp"
	"slices"

	"github.com/a-h/templ"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/template"
)

// How much a page shows of a large cluster.
const (
	maxSteps = 24
	maxWaits = 12
	maxNamed = 36
	maxMarks = 400
)

func clustersPage(v *visit) (screen, error) {
	return live("Clusters", clustersView(v, v.clusters(v.list(resource.Clusters.Type, ""), "", v.machines()))), nil
}

func clusterPage(v *visit, c *cluster) (screen, error) {
	story, _ := v.API.Management().ExplainCluster(v.ctx, c.ID) // a cluster has none in its first moment
	return live(c.ID, clusterOverview(v, c, v.list(resource.ExposedServices.Type, inCluster(c.ID)), story.GetHistory())), nil
}

func clusterHistoryPage(v *visit, c *cluster) (screen, error) {
	story, err := v.API.Management().ExplainCluster(v.ctx, c.ID)
	return live(c.ID, templ.Join(clusterHeading(v, c, c.url("history")), history(v, story.GetHistory(), directoryOf(v.machines())))), err
}

// parts returns the cluster's own resource, and all that its template could say.
func (v *visit) parts(c *cluster) []*resource.Resource {
	all := []*resource.Resource{c.Resource}
	for _, def := range resource.ClusterParts() {
		all = append(all, v.list(def.Type, inCluster(c.ID))...)
	}
	return all
}

func downloadTemplate(v *visit, c *cluster) (screen, error) {
	text, err := template.Export(v.parts(c), template.ExportOptions{})
	return screen{download: c.ID + ".yaml", data: text}, err
}

func downloadKubeconfig(v *visit, c *cluster) (screen, error) {
	file, err := v.API.Kubernetes().Kubeconfig(v.ctx, c.ID)
	return screen{download: c.ID + "-kubeconfig.yaml", data: file.Data}, err
}

func downloadTalosconfig(v *visit, c *cluster) (screen, error) {
	text, err := v.API.Management().Talosconfig(v.ctx, client.TalosconfigOptions{Cluster: c.ID})
	return screen{download: c.ID + "-talosconfig.yaml", data: text}, err
}

func lockCluster(locked bool) page {
	return onCluster(func(v *visit, c *cluster) (screen, error) {
		return goTo(c.url(), "%s is %s.", c.ID, choose(locked, "locked", "unlocked")), v.annotate(c.Ref(), resource.AnnotationClusterLocked, locked)
	})
}

func retryCluster(v *visit, c *cluster) (screen, error) {
	machines, err := v.API.Management().Retry(v.ctx, c.ID)
	return goTo(c.url(), "Trying again on %s.", count(machines, "machine")), err
}

func resumePage(v *visit, c *cluster) (screen, error) {
	return v.ask(question{
		title: "Resume " + c.ID + "?", button: "Resume", back: c.link(), danger: true, typed: c.ID,
		text: "Roost was restored from a backup, and has left this cluster alone since. Once it resumes, machines that differ from " +
			"the backup are reconfigured, upgraded or reset. Bring the cluster's declaration up to date first.",
		do: func() (string, error) { return c.ID + " is resumed.", v.API.ResumeCluster(v.ctx, c.ID) },
	})
}

// takeOverPage is for templates alone: Terraform and the operator would take the cluster back.
func takeOverPage(v *visit, c *cluster) (screen, error) {
	if owner(c.Resource).Kind() != resource.Template {
		return screen{}, cmp.Or(requireUnowned(c.Resource), invalid("People manage %s already.", c.ID))
	}
	return v.ask(question{
		title: "Take " + c.ID + " over from its template?", button: "Take it over", back: c.link(), danger: true, typed: c.ID,
		text: "No machine changes. The cluster can then be changed here, and a sync of its template is refused unless it has `--force`.",
		do: func() (string, error) {
			v.ctx = client.Force(v.ctx)
			_, err := v.save(slices.DeleteFunc(v.parts(c), func(r *resource.Resource) bool {
				return owner(r).Kind() != resource.Template || r.Phase == resource.TearingDown
			})...)
			return c.ID + " can now be changed here.", err
		},
	})
}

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
