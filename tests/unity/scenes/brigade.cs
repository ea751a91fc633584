// Three firefighters in a SimpleMultiAgentGroup put out fires for 20 s. Each has water for one fire, and refills at
// the well in the middle. A fire pays the group 1, and another then breaks out. Nobody has a reward of their own.
// Flags: --areas N (6), --random.
using System.Collections.Generic;
using System.Linq;
using Unity.MLAgents;
using Unity.MLAgents.Actuators;
using Unity.MLAgents.Sensors;
using UnityEngine;

public class FirefighterAgent : Agent
{
    static readonly bool AtRandom = Player.Flag("--random");
    const float Speed = 5;

    public BrigadeArea area;
    public bool hasWater;

    IEnumerable<Vector3> NearestFirst(IEnumerable<Vector3> places) => places.OrderBy(place => Vector3.Distance(place, transform.position));

    void ObservePlace(VectorSensor sensor, Vector3 place)
    {
        sensor.AddObservation((place.x - transform.position.x) / BrigadeArea.HalfYard);
        sensor.AddObservation((place.z - transform.position.z) / BrigadeArea.HalfYard);
    }

    public override void CollectObservations(VectorSensor sensor)
    {
        sensor.AddObservation(hasWater);
        ObservePlace(sensor, Vector3.zero);
        foreach (var fire in NearestFirst(area.fires)) ObservePlace(sensor, fire);
        foreach (var mate in area.agents.Where(agent => agent != this))
        {
            ObservePlace(sensor, mate.transform.position);
            sensor.AddObservation(mate.hasWater);
        }
    }

    // Each branch moves along one axis: 0 backwards, 1 not at all, and 2 forwards.
    public override void OnActionReceived(ActionBuffers actions)
    {
        const float edge = BrigadeArea.HalfYard;
        var move = new Vector3(actions.DiscreteActions[0] - 1, 0, actions.DiscreteActions[1] - 1);
        var next = transform.position + move * (Speed * Time.fixedDeltaTime);
        transform.position = new Vector3(Mathf.Clamp(next.x, -edge, edge), 0, Mathf.Clamp(next.z, -edge, edge));
    }

    static int Towards(float offset) => AtRandom ? Random.Range(0, 3) : offset > 0.3f ? 2 : offset < -0.3f ? 0 : 1;

    // Go to the well, or with water to the fire that has this member's number.
    public override void Heuristic(in ActionBuffers actionsOut)
    {
        var way = (hasWater ? area.fires[area.agents.IndexOf(this)] : Vector3.zero) - transform.position;
        var discrete = actionsOut.DiscreteActions;
        discrete[0] = Towards(way.x);
        discrete[1] = Towards(way.z);
    }
}

public class BrigadeArea : MonoBehaviour
{
    public const float HalfYard = 7;
    const float Reach = 1;
    const int Ticks = 1000;

    public List<FirefighterAgent> agents = new List<FirefighterAgent>();
    public Vector3[] fires = new Vector3[3];
    SimpleMultiAgentGroup group;
    int timer, firesPutOut;

    static Vector3 AwayFromTheWell()
    {
        Vector3 place;
        do place = new Vector3(Random.Range(-HalfYard, HalfYard), 0, Random.Range(-HalfYard, HalfYard));
        while (place.magnitude < 3);
        return place;
    }

    void Start()
    {
        group = new SimpleMultiAgentGroup();
        foreach (var agent in agents) group.RegisterAgent(agent);
        ResetScene();
    }

    void FixedUpdate()
    {
        foreach (var agent in agents)
        {
            agent.hasWater |= agent.transform.position.magnitude < Reach;
            for (var fire = 0; fire < fires.Length; fire++)
            {
                if (!agent.hasWater || Vector3.Distance(agent.transform.position, fires[fire]) > Reach) continue;
                agent.hasWater = false;
                fires[fire] = AwayFromTheWell();
                firesPutOut++;
                group.AddGroupReward(1);
            }
        }
        if (++timer < Ticks) return;
        foreach (var agent in agents) Score.Record(agent, "limit", firesPutOut);
        group.GroupEpisodeInterrupted();
        ResetScene();
    }

    void ResetScene()
    {
        timer = firesPutOut = 0;
        for (var fire = 0; fire < fires.Length; fire++) fires[fire] = AwayFromTheWell();
        foreach (var agent in agents)
        {
            agent.transform.position = AwayFromTheWell();
            agent.hasWater = false;
        }
    }
}

static class Scene
{
    public static void Build()
    {
        for (var i = 0; i < Player.Option("--areas", 6); i++)
        {
            var area = new GameObject("Area").AddComponent<BrigadeArea>();
            for (var member = 0; member < 3; member++)
            {
                area.agents.Add(Player.AddAgent<FirefighterAgent>("Firefighter", 15, ActionSpec.MakeDiscrete(3, 3)));
                area.agents[member].area = area;
            }
        }
    }
}
