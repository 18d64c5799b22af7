// A switch's page.

import { get } from "./api.js";
import { refreshConnections } from "./connections.js";
import { showDetectors } from "./detectors.js";
import { refreshRules, showAlerts } from "./lists.js";
import { refreshMap } from "./map.js";
import { showHeader, showNotices } from "./notices.js";
import { showRates } from "./rates.js";
import { begin, showPanels } from "./rounds.js";
import { showWan } from "./wan.js";
import "./why.js";

begin(async (isThorough) => {
  const [status, quarantine, detectors] = await Promise.all([get("status"), get("quarantine"), get("detectors")]);
  showPanels();
  showHeader(status);
  showNotices(status, quarantine.hosts);
  showRates(status);
  showWan(status);
  showDetectors(detectors);
  await refreshRules(status);
  if (isThorough) {
    await Promise.all([refreshMap(), refreshConnections(), get("alerts", { limit: "100" }).then(showAlerts)]);
  }
});
