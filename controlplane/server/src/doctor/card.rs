//! The network card that AF_XDP would use.

use tamis_dataplane::xdp::{Device, XdpMode, missing_privileges};

use super::Finding;
use crate::Config;

const SUBJECT: &str = "card";

pub fn examine(config: &Config) -> Vec<Finding> {
    let Some(name) = &config.xdp else { return vec![] };
    let device = match Device::inspect(name) {
        Ok(device) => device,
        Err(error) => return vec![Finding::problem(SUBJECT, error)],
    };
    let (driver, queues, spare) = (device.driver(), device.queues(), device.spare_queues());
    let mut findings = vec![Finding::ok(
        SUBJECT,
        format!(
            "`{name}` has the driver {driver} and {queues} queues, of which the host leaves {spare} spare"
        ),
    )];
    match (config.xdp_mode, device.check_mtu()) {
        (XdpMode::Copy, _) => {}
        (XdpMode::ZeroCopy, Err(error)) => findings.push(Finding::problem(SUBJECT, error)),
        (XdpMode::Auto, Err(error)) => findings.push(Finding::warning(SUBJECT, error)),
        (XdpMode::Auto, Ok(())) if spare > 0 => {}
        (_, Ok(())) => {
            let risk = device.stall_warning(config.udp.unwrap_or(config.listen).port());
            findings.push(Finding::warning(SUBJECT, format!("if its driver runs {risk}")));
        }
    }
    let missing = missing_privileges();
    if !missing.is_empty() {
        let remedy = "a service gets them from /usr/share/tamis/xdp.conf";
        findings.push(Finding::warning(
            SUBJECT,
            format!("this process lacks {missing}, which AF_XDP needs: {remedy}"),
        ));
    }
    findings
}
