// The fixed words of a preview, which `steadyvm report` reads back. Users' own text is always quoted as JSON.

/** Worst first. Each line of a forecast is "will <verb>: <reasons>." */
export const VERBS = ["replace", "delete disk", "reimage", "stop", "restart", "start", "change live"] as const;
export type Verb = (typeof VERBS)[number];

/** Begins every warning that a preview didn't see the hypervisor. */
export const NOT_CHECKED = "not checked:";
export const OFFLINE_NOTE = "offline: forecast from state alone, so drift is not shown.";
