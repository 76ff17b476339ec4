import assert from "node:assert/strict";
import { test } from "node:test";
import * as pulumi from "@pulumi/pulumi";
import { ClonedVm, DiskImport, PowerState, proxmox, validateResource } from "../../provider";

const verdicts = new Map<string, string>();

async function mock(isPreview: boolean) {
  const newResource = async (args: pulumi.runtime.MockResourceArgs) => {
    verdicts.set(
      args.name,
      await validateResource(args).then(
        () => "valid",
        ({ message }) => message,
      ),
    );
    return { id: `${args.name}-id`, state: args.inputs };
  };
  await pulumi.runtime.setMocks({ newResource, call: ({ inputs }) => inputs }, "project", "stack", isPreview);
}

const verdictOn = (resource: pulumi.Resource) =>
  new Promise<string>((resolve) => resource.urn.apply((urn) => resolve(verdicts.get(urn.split("::").at(-1)!)!)));
const hypervisor = proxmox({ url: "pve.example.com", token: "ci@pve!pulumi=hush-hush" });

test("under Pulumi's mocks, good arguments pass, with their secrets and their links", async () => {
  await mock(false);
  const source = new DiskImport("image", { hypervisor, url: "https://example.com/disk.qcow2" });
  const cloudInit = { user: "ops", password: pulumi.secret("hush") };
  const vm = new ClonedVm("web", { hypervisor, source, cores: pulumi.output(2), cloudInit, power: "unmanaged" });
  const other = new (class extends pulumi.CustomResource {})("other:index:Vm", "other", { cores: -1 });
  for (const resource of [source, vm, new PowerState("power", { hypervisor, vm }), other])
    assert.equal(await verdictOn(resource), "valid");
});

test("a bad value, an unknown key and a broken file are each named, and no secret is", async () => {
  await mock(false);
  const args = { hypervisor, cores: -1, memroy: "1GiB", cloudInit: { userData: "#cloud-config\n\thush: hush" } };
  const verdict = await verdictOn(new ClonedVm("bad", args as never));
  for (const problem of [/^"bad" is not valid/, /cores: /, /memroy: .*memory/, /cloudInit.userData: line 2/])
    assert.match(verdict, problem);
  assert.doesNotMatch(verdict, /hush/);
});

test("a value that a preview doesn't know passes", async () => {
  await mock(true);
  const url = pulumi.output(pulumi.unknown) as pulumi.Output<never>;
  assert.equal(await verdictOn(new DiskImport("later", { hypervisor, url })), "valid");
});
