package client_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
	"github.com/roostmetal/roost/proto/omni"
	"github.com/roostmetal/roost/template"
)

// must keeps the examples short. A real program returns its errors.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func fromEnv() *client.Client { return must(client.FromEnv()) }

const siteTemplate = `
kind: Cluster
name: ${site}
kubernetes: {version: v1.34.1}
talos: {version: v1.12.6}
---
kind: ControlPlane
machines: ["${machine}"]
`

// A cluster's life: wait for a machine, plan and sync a template, talk to Talos, and delete it.
func Example() {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	c := fromEnv()
	defer c.Close()

	var machine string
	free := client.Query{Type: resource.MachineStatuses.Type, Selector: "omni.sidero.dev/available, omni.sidero.dev/ready-to-use, roost.dev/stage = maintenance"}
	for event, err := range c.Resources().Watch(ctx, free) {
		if must(event, err).Type == client.Created {
			machine = event.Resource.ID
			break
		}
	}

	values := []template.Values{must(template.SetValue("site=berlin")), must(template.SetValue("machine=" + machine))}
	site := must(template.Parse("site.yaml", []byte(siteTemplate), template.Options{Values: values}))
	sync := client.ApplyRequest{Resources: site.Resources, PruneCluster: site.Cluster}
	for _, step := range must(c.Resources().Plan(ctx, sync)).Steps {
		fmt.Println("will", step.Action, "in", step.MachineSet)
	}
	must(c.Resources().Apply(ctx, sync))

	if err := c.WaitReady(ctx, site.Cluster, client.ReadyOptions{}); err != nil {
		fmt.Println(err) // a *client.FailedError if the install went wrong
		return
	}
	reply := must(c.Talos().Cluster(site.Cluster).Node(machine).Machine().Version(ctx, &emptypb.Empty{}))
	fmt.Println("ready on Talos", reply.Messages[0].GetVersion().GetTag())

	fmt.Println("deleted:", c.Resources().TeardownAndDestroy(ctx, resource.Clusters.Ref(site.Cluster)) == nil)
	// Output:
	// will install in berlin-control-planes
	// will bootstrap in berlin-control-planes
	// ready on Talos v1.12.6
	// deleted: true
}

func ExampleResources_Apply() {
	ctx, c := context.Background(), fromEnv()
	defer c.Close()

	large := resource.MachineClasses.New("large", &omni.MachineClassSpec{MatchLabels: []string{"omni.sidero.dev/cores >= 16"}})
	empty := resource.MachineClasses.New("empty", &omni.MachineClassSpec{})
	_, err := c.Resources().Apply(ctx, client.ApplyRequest{Resources: []*resource.Resource{large, empty}})
	if refused, ok := errors.AsType[*client.RefusedError](err); ok {
		for _, problem := range refused.Problems {
			fmt.Println(problem.Resource, problem.Message)
		}
	}

	// Nothing was written, so the sound one is still new.
	for _, change := range must(c.Resources().Apply(ctx, client.ApplyRequest{Resources: []*resource.Resource{large}})).Changes {
		fmt.Println(change.Action, change.Ref())
	}
	// Output:
	// MachineClass "empty" needs either matchlabels or autoprovision, and not both
	// create MachineClass "large"
}

func ExampleResources_Modify() {
	ctx, c := context.Background(), fromEnv()
	defer c.Close()

	class := must(c.Resources().Create(ctx, resource.MachineClasses.New("arm", &omni.MachineClassSpec{MatchLabels: []string{"omni.sidero.dev/arch = arm64"}})))
	must(c.Resources().Modify(ctx, class.Ref(), func(r *resource.Resource) error {
		r.Labels["team"] = "edge"
		return nil
	}))
	for _, found := range must(c.Resources().List(ctx, client.Query{Type: resource.MachineClasses.Type, Selector: "team in (edge, core)"})) {
		fmt.Println(found.ID, found.Version, resource.MachineClasses.Spec(found).MatchLabels)
	}
	// Output: arm 2 [omni.sidero.dev/arch = arm64]
}

func ExampleWithManager() {
	ctx, c := context.Background(), must(client.FromEnv(client.WithManager(resource.Terraform)))
	defer c.Close()
	class := must(c.Resources().Create(ctx, resource.MachineClasses.New("gpu", &omni.MachineClassSpec{MatchLabels: []string{"gpu"}})))

	byHand := client.As(ctx, resource.Person)
	if owner, refused := client.ManagedBy(c.Resources().TeardownAndDestroy(byHand, class.Ref())); refused {
		fmt.Println("managed by", owner.Describe())
	}
	fmt.Println(c.Resources().TeardownAndDestroy(client.Force(byHand), class.Ref()))
	// Output:
	// managed by Terraform
	// <nil>
}

func ExampleSecrets_Set() {
	ctx, c := context.Background(), fromEnv()
	defer c.Close()

	must(c.Secrets().Set(ctx, "registry-password", []byte("correct horse"), "lyon", "oslo"))
	secret := must(c.Resources().Get(ctx, resource.Secrets.Ref("registry-password")))
	fmt.Println(resource.Secrets.Spec(secret).Clusters)
	// Output: [lyon oslo]
}

func ExampleParseEndpoint() {
	fmt.Println(client.ParseEndpoint("https://roost.example.com"))
	// Output: roost.example.com:443 true <nil>
}
