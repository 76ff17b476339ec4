# Add to .gitlab-ci.yml. It keeps one note on each merge request up to date, and a merge does no more than that listed.
# Set these as masked variables: PULUMI_ACCESS_TOKEN, a read-only PROXMOX_VE_API_TOKEN, and COMMENT_TOKEN, a project
# access token with the api scope. A runner with no route to the hypervisor needs STEADYVM_OFFLINE: "1".
# Give the environment "prod" a protected PROXMOX_VE_API_TOKEN of its own, which may write.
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
    - npx --no-install steadyvm report preview.json --json > approved.json || true
    - npx --no-install steadyvm report preview.json --fail-on stop,reimage,replace,delete > report.md
  artifacts:
    when: always
    paths: [approved.json]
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

deploy:
  image:
    name: pulumi/pulumi-nodejs
    entrypoint: [""]
  environment: prod
  resource_group: deploy
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  script:
    - npm ci
    # A push that no merge request led to has no report, and may then do only what has no hazard.
    - rm -f approved.json
    - |
      node --input-type=module <<'SCRIPT' || echo "No approved report was found."
      import { writeFileSync } from "node:fs";
      const { CI_API_V4_URL: api, CI_PROJECT_ID: project, CI_COMMIT_SHA: commit } = process.env;
      async function get(path) {
        const headers = { "PRIVATE-TOKEN": process.env.COMMENT_TOKEN };
        const reply = await fetch(`${api}/projects/${project}${path}`, { headers });
        if (!reply.ok) throw new Error(`GET ${path}: ${reply.status}`);
        return reply.json();
      }
      const requests = await get(`/repository/commits/${commit}/merge_requests`);
      const { iid } = requests.find(({ state }) => state === "merged");
      const { head_pipeline: pipeline } = await get(`/merge_requests/${iid}`);
      const jobs = await get(`/pipelines/${pipeline.id}/jobs?per_page=100`);
      const { id } = jobs.find(({ name }) => name === "preview");
      writeFileSync("approved.json", JSON.stringify(await get(`/jobs/${id}/artifacts/approved.json`)));
      SCRIPT
    - STEADYVM_APPROVED=$PWD/approved.json pulumi up --stack prod --yes
