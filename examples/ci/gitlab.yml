# Add to .gitlab-ci.yml. It keeps one note on each merge request up to date.
# Set these as masked variables: PULUMI_ACCESS_TOKEN, a read-only PROXMOX_VE_API_TOKEN, and COMMENT_TOKEN, a project
# access token with the api scope. A runner with no route to the hypervisor needs STEADYVM_OFFLINE: "1".
preview:
  image:
    name: pulumi/pulumi-nodejs
    entrypoint: [""]
  resource_group: preview-$CI_MERGE_REQUEST_IID
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  script:
    - npm ci
    - pulumi preview --stack prod --json > preview.json || true
    - npx --no-install steadyvm report preview.json --fail-on stop,reimage,replace,delete > report.md
  after_script:
    - |
      node --input-type=module <<'SCRIPT'
      import { readFileSync } from "node:fs";
      const { CI_API_V4_URL: api, CI_MERGE_REQUEST_PROJECT_ID: project, CI_MERGE_REQUEST_IID: iid } = process.env;
      const headers = { "PRIVATE-TOKEN": process.env.COMMENT_TOKEN, "Content-Type": "application/json" };
      async function call(path, method = "GET", body = undefined) {
        const reply = await fetch(api + path, { method, headers, body });
        if (!reply.ok) throw new Error(`${method} ${path}: ${reply.status}`);
        return reply.json();
      }
      const notes = `/projects/${project}/merge_requests/${iid}/notes`;
      const me = await call("/user");
      let mine, page;
      for (let number = 1; !mine && page?.length !== 0; number++) {
        page = await call(`${notes}?per_page=100&page=${number}`);
        mine = page.find((note) => note.author.id === me.id && note.body.startsWith("<!-- steadyvm report -->"));
      }
      const body = JSON.stringify({ body: readFileSync("report.md", "utf8") });
      await (mine ? call(`${notes}/${mine.id}`, "PUT", body) : call(notes, "POST", body));
      SCRIPT
