import assert from "node:assert/strict";
import { test } from "node:test";
import { findRoute } from "../../provider/testing/proxmox/api";
import { specOf } from "../../provider/testing/proxmox/schema";
import { needs } from "../support/needs";
import { endpointsOf, propertiesOf, schemaProblems } from "../support/proxmox-schema";
import { versions } from "./proxmox-client";
import { recordedSteps } from "./proxmox-recordings";

const SCHEMA_COMPLAINT =
  /not defined in schema|type check|enumeration|minimum value|regex pattern(?! ')|is missing and/;

for (const version of versions) {
  test(`the schema check agrees with what Proxmox VE ${version} accepted and refused`, needs("shared"), () => {
    let refusals = 0;
    for (const { request, response, scenario, n } of recordedSteps(version)) {
      if (!request || !response || request.special || request.params?.description?.startsWith("<")) continue;
      const problems = schemaProblems({ params: {}, ...request }, version);
      if (response.status === 200) assert.deepEqual(problems, []);
      if (!SCHEMA_COMPLAINT.test(JSON.stringify(response.body?.errors ?? {}))) continue;
      assert.notDeepEqual(problems, [], `step ${n} of scenario ${scenario}`);
      refusals++;
    }
    assert.ok(refusals > 10);
    assert.equal(schemaProblems({ method: "GET", path: "/api2/json/nope", params: {} }, version).length, 1);
  });

  test(`the simulator takes no parameter that ${version} lacks`, needs("shared"), () => {
    const invented = Object.entries(endpointsOf(version)).flatMap(([template, methods]) =>
      Object.entries<any>(methods).flatMap(([method, { parameters }]) => {
        const schema = findRoute(method, template)?.schema ?? {};
        const real = propertiesOf(parameters);
        const taken = Object.keys(schema).filter((name) => specOf(schema, name, version));
        return taken
          .filter((name) => !real[name] && !real[name.replace(/\d+$/, "[n]")])
          .map((name) => `${method} ${template} ${name}`);
      }),
    );
    assert.deepEqual(invented, []);
  });
}
